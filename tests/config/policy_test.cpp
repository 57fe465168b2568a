#include "reading.hpp"

using namespace perf_shim;

TEST_CASE("sections apply from the widest to the narrowest, wherever they stand") {
  const std::string policy =
      "version = 1\nweight = 2\n[tenant team]\nweight = 5\n[qos high]\nweight = 4\n[partition "
      "gpu]\nweight = 3\n";
  std::vector<std::string> variables;
  const auto weight_with = [&](const char* entry) {
    variables.emplace_back(entry);
    return Reading(variables, policy).settings.weight;
  };
  CHECK(weight_with("SLURM_JOB_ID=1") == 2);
  CHECK(weight_with("SLURM_JOB_PARTITION=gpu") == 3);
  CHECK(weight_with("SLURM_JOB_QOS=high") == 4);
  CHECK(Reading(variables, policy + "[user root]\nweight = 6").settings.weight == 6);
  CHECK(weight_with("PERF_SHIM_TENANT=team") == 5);
  CHECK(Reading({}, policy + "[user root]\ntenant = team").settings.weight == 5);
}

TEST_CASE("the user is the real one, by name or by number") {
  const Reading reading(
      {"USER=daemon", "LOGNAME=daemon", "SLURM_JOB_USER=daemon"},
      "version = 1\n[user root]\nweight = 2\n[user 0]\nchunk = 1k\n[user daemon]\nweight = 9");
  CHECK(reading.settings.weight == 2);
  CHECK(reading.settings.chunk_bytes == 1_KiB);
}

TEST_CASE("a locked value yields neither to the environment nor to the user's file") {
  const std::string policy = "version = 1\nweight = 2\nlock = weight";
  const Reading reading({"PERF_SHIM_WEIGHT=9", "PERF_SHIM_LOG=stderr"}, policy,
                        "version = 1\nweight = 8");
  CHECK(reading.complaints() ==
        "own:2: weight is \"8\" but policy:3 locks it at \"2\"\n"
        "PERF_SHIM_WEIGHT is \"9\" but policy:3 locks it at \"2\"");
  CHECK(reading.settings.weight == 2);
  CHECK(reading.settings.log == "stderr");
  CHECK(reading.settings.weight_is_locked);
  CHECK(reading.settings.mode_is_locked);
  CHECK(Reading({"PERF_SHIM_WEIGHT=2.0"}, policy).complaints().empty());
  CHECK(!Reading({}, "version = 1\nlock = mode").settings.weight_is_locked);
}

TEST_CASE("a user's file cannot unlock, or have sections") {
  const Reading reading({}, "version = 1\nlock = all",
                        "version = 1\nunlock = all\n[user root]\nweight = 9");
  CHECK(reading.problems.messages().size() == 2);
  CHECK(reading.settings.weight == 1);
}

TEST_CASE("a lock also closes the ways around it") {
  const auto [locked, key, value] = GENERATE(table<std::string, std::string, std::string>({
      {"weight", "tenant", "another"},
      {"weight", "dir", "/mine"},
      {"weight", "mode", "off"},
      {"weight", "mode", "observe"},
      {"weight", "class", "latency"},
      {"weight", "chunk", "1G"},
      {"rate_cap", "tenant", "another"},
      {"rate_cap", "dir", "/mine"},
      {"rate_cap", "mode", "off"},
      {"mode", "dir", "/mine"},
  }));
  CAPTURE(locked, key);
  const std::string policy = "version = 1\nlock = " + locked + '\n';
  const std::string entry = std::string(find_option(key)->variable) + '=' + value;
  const Reading reading({entry}, policy);
  CHECK(reading.source(key) == "default");
  CHECK(reading.complaints().ends_with("along with " + locked));
  CHECK(Reading({entry}, policy + "unlock = " + key).complaints().empty());
  CHECK(Reading({entry}, policy + "[user root]\nunlock = " + locked).complaints().empty());
}

TEST_CASE("a locked weight leaves the modes and classes that are still paced") {
  const std::vector<std::string> variables{"PERF_SHIM_MODE=always", "PERF_SHIM_CLASS=bulk"};
  CHECK(Reading(variables, "version = 1\nlock = weight").complaints().empty());
  CHECK(Reading(variables, "version = 1\nlock = weight, mode, class").problems.messages().size() ==
        2);
}

TEST_CASE("claiming a tenant, partition or QoS does not move a locked value") {
  const auto [heading, claim] = GENERATE(table<std::string, std::string>({
      {"[tenant vip]", "PERF_SHIM_TENANT=vip"},
      {"[tenant slurm:7]", "SLURM_JOB_ID=7"},
      {"[partition vip]", "SLURM_JOB_PARTITION=vip"},
      {"[qos vip]", "SLURM_JOB_QOS=vip"},
  }));
  const std::string lock = GENERATE("lock = weight\n", "lock = weight\nunlock = tenant\n",
                                    "[user root]\nlock = weight\n");
  const std::string policy = "version = 1\n" + lock + heading + "\nweight = 9\n";
  CAPTURE(policy);
  CHECK(Reading({claim}, policy).settings.weight == 1);
  CHECK(Reading({claim, "PERF_SHIM_WEIGHT=8"}, policy + "unlock = weight").settings.weight == 1);
  CHECK(Reading({claim}, policy + "users = daemon").settings.weight == 1);

  const Reading admitted({claim},
                         policy + (claim.back() == '7' ? "users = *" : "users = daemon, root"));
  CHECK(admitted.complaints().empty());
  CHECK(admitted.settings.weight == 9);
  CHECK(admitted.settings.weight_is_locked);
}

TEST_CASE("the administrator hears of a section that a lock makes useless") {
  CHECK(Reading({}, "version = 1\nlock = weight\n[qos high]\nweight = 4").complaints() ==
        "policy:4: any job can claim this section, so it cannot set weight: policy:2 locks it at "
        "\"1\"; add \"users = NAME, ...\" or \"users = *\"");
}

TEST_CASE("a job cannot leave its tenant's locks by taking another name") {
  const Reading reading(
      {"PERF_SHIM_TENANT=free", "PERF_SHIM_LOG=none"},
      "version = 1\n[user root]\ntenant = team\n[tenant team]\nlog = /log\nlock = log");
  CHECK(reading.settings.tenant == "team");
  CHECK(reading.settings.log == "/log");
}
