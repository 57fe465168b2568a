#include "tool/ab/scenario_file.hpp"

#include <fstream>

#include "../support/catch.hpp"
#include "../support/scratch.hpp"
#include "tool/ab/built_in.hpp"

using namespace perf_shim;
using namespace perf_shim::cli;

namespace {

// The keys begin on line 3.
std::string with_keys(const std::string& keys) { return "version = 1\n[tenant a]\n" + keys; }

ab::Tenant tenant_with(const std::string& keys) {
  return parse_scenario(with_keys(keys), "file").tenants.at(0);
}

template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace

TEST_CASE("every key reaches its field") {
  const ab::Tenant tenant = tenant_with(
      "reads = yes\nmessage = 4k\nqps = 3\ndepth = 8\nlist = 4\ngap = 1.5us\ntransfer = 2 GB\n"
      "sleeps = On\nmanaged = NO\nweight = 2.5\ndistance = 3\nstart = 10%\nstop = 0.75");
  CHECK(tenant.opcode == ab::Opcode::read);
  CHECK(tenant.message_bytes == 4_KiB);
  CHECK(tenant.qps == 3);
  CHECK(tenant.depth == 8);
  CHECK(tenant.list == 4);
  CHECK(tenant.gap_ns == 1500);
  CHECK(tenant.transfer_bytes == 2_GiB);
  CHECK(tenant.sleeps);
  CHECK(!tenant.managed);
  CHECK(tenant.weight == 2.5);
  CHECK(tenant.distances == std::vector{3U});
  CHECK(tenant.start == Approx(0.1));
  CHECK(tenant.stop == Approx(0.75));
}

TEST_CASE("a tenant can have the shim's settings, and an empty value is none") {
  const ab::Tenant tenant = tenant_with(
      "group = g\nrate-cap = 10Gbit\nlatency-target = 5us\nper-qp = yes\nstep = 4k\nqps =");
  CHECK(tenant.group == "g");
  CHECK(tenant.rate_cap_bytes_per_ns == 1.25);
  CHECK(tenant.latency_target_ns == 5_us);
  CHECK(tenant.classes_each_qp);
  CHECK(tenant.step_bytes == 4_KiB);
  CHECK(tenant.qps == 1);
}

TEST_CASE("a size may be typed in many ways") {
  const std::string line =
      GENERATE("message=16k", "MESSAGE = 16 KiB", "message: 16KB # slices",
               "\tmessage = \"16384\"\r\n", "message = '16\u00a0kb'", "message = 0.015625M");
  CAPTURE(line);
  CHECK(tenant_with(line).message_bytes == 16_KiB);
}

TEST_CASE("a file from Windows reads the same") {
  const ab::Scenario scenario = parse_scenario(
      "\ufeffVersion = 1\r\nDuration = 0.5 S\r\nWarm-Up = 25 %\r\n\r\n[ Tenant \"Job #1\" ] ; "
      "x\r\n",
      "file");
  CHECK(scenario.modelled_duration_ns == 500_ms);
  CHECK(scenario.warm_up == 0.25);
  CHECK(scenario.tenants.at(0).name == "Job #1");
}

TEST_CASE("a kind gives defaults wherever it stands") {
  const ab::Tenant tenant = tenant_with("depth = 64\nkind = Rate");
  CHECK(tenant.message_bytes == 16);
  CHECK(tenant.depth == 64);
  CHECK(tenant.list == 32);
}

TEST_CASE("opcode and reads may agree, and signal_every defaults to the list") {
  CHECK(tenant_with("opcode = Write-Imm").opcode == ab::Opcode::write_imm);
  CHECK(tenant_with("opcode = send\nreads = no").opcode == ab::Opcode::send);
  CHECK(tenant_with("opcode = READ\nreads = yes").opcode == ab::Opcode::read);
  CHECK(tenant_with("kind = nccl\nreads = no").opcode == ab::Opcode::write_imm);
  CHECK_FALSE(tenant_with("opcode = write_imm").is_nccl);
  CHECK(requests_per_completion(tenant_with("kind = rate")) == 32);
  CHECK(requests_per_completion(tenant_with("kind = rate\nsignal_every = 64")) == 64);
}

TEST_CASE("each distance is a peer, with a QP unless there are more") {
  const ab::Tenant tenant = tenant_with("distance = 1, 20,20 3");
  CHECK(tenant.distances == std::vector{1U, 20U, 20U, 3U});
  CHECK(tenant.qps == 4);
  CHECK(tenant_with("qps = 8\ndistance = 1, 20").qps == 8);
}

TEST_CASE("poll_every is a time") {
  CHECK(tenant_with("poll_every = 20us").poll_every_ns == 20_us);
}

TEST_CASE("a gap follows one full queue unless a transfer is given") {
  CHECK(tenant_with("message = 1k\ndepth = 4\nqps = 2\ngap = 1us").transfer_bytes == 8_KiB);
}

TEST_CASE("an error names the place, the value and what would do") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"", "file:1: a scenario must begin with \"version = 1\""},
      {"version = 2", "file:1: version is \"2\" but must be 1"},
      {"version = 1", "file:1: a scenario needs a [tenant NAME]"},
      {"version = 1\nduration = 20", "file:2: duration is \"20\" but must be a time"},
      {"version = 1\n[job a]", "file:2: the heading is \"job a\" but must be [tenant NAME]"},
      {"version = 1\n[tenant \x1b[2J]", R"(file:2: the name "\x1b[2J" must be)"},
      {std::string("v\0e\0", 4), "file:1: this is UTF-16"},
      {with_keys("qps"), "file:3: \"qps\" must be KEY = VALUE"},
      {with_keys("qps = 1025"),
       "file:3: qps is \"1025\" but must be a whole number from 1 to 1024"},
      {with_keys("distance = 1,000"), "file:3: distance is \"1,000\" but must be a whole number"},
      {with_keys("distance = 1, far"), "file:3: distance is \"1, far\""},
      {with_keys("distance = ,"), "file:3: distance is \",\""},
      {with_keys("distance = 1, 2\nqps = 1"),
       "file:2: tenant \"a\": qps is 1 but must be at least the number of distances, which is 2"},
      {with_keys("poll_every = 20"), "file:3: poll_every is \"20\" but must be a time"},
      {with_keys("poll_every = 1us\nsleeps = yes"),
       "file:2: tenant \"a\": a tenant with poll_every cannot sleep"},
      {with_keys("qps = 1.5"), "file:3: qps is \"1.5\""},
      {with_keys("message = 1,024"), "file:3: message is \"1,024\""},
      {with_keys("message = 2G"), "file:3: message is \"2G\" but must be a size from 1 B to 1 GiB"},
      {with_keys("weight = nan"), "file:3: weight is \"nan\""},
      {with_keys("start = 20"), "file:3: start is \"20\" but must be from 0% to 100%"},
      {with_keys("reads = maybe"), "file:3: reads is \"maybe\" but must be yes or no"},
      {with_keys("kind = fast"),
       "file:3: kind is \"fast\" but must be bulk, latency, rate, nccl or ucx"},
      {with_keys("dpeth = 1"), "file:3: \"dpeth\" is not a key of a tenant (did you mean depth?)"},
      {with_keys("kind = latancy"),
       "file:3: kind is \"latancy\" but must be bulk, latency, rate, nccl or ucx (did you mean "
       "latency?)"},
      {with_keys("size = 1"),
       "file:3: \"size\" is not a key of a tenant: use kind, opcode, reads, message"},
      {with_keys("qps = 1\nqps = 2"), "file:4: qps is already set on line 3"},
      {with_keys("list = 3"), "file:2: tenant \"a\": list is 3 but must divide depth"},
      {with_keys("step = 16\nsleeps = yes"), "file:2: tenant \"a\": a tenant with a step cannot"},
      {with_keys("opcode = atomic"),
       "file:3: opcode is \"atomic\" but must be write, read, write_imm or send"},
      {with_keys("opcode = send\nreads = yes"),
       "file:4: reads is \"yes\" but opcode is \"send\" on line 3"},
      {with_keys("reads = no\nopcode = read"),
       "file:3: reads is \"no\" but opcode is \"read\" on line 4"},
      {with_keys("signal_every = 0"), "file:3: signal_every is \"0\" but must be a whole number"},
      {with_keys("signal_every = 129"),
       "file:2: tenant \"a\": signal_every is 129 but must be at most depth"},
      {with_keys("kind = rate\nsignal_every = 8"),
       "file:2: tenant \"a\": signal_every is 8 but must be a multiple of list"},
      {with_keys("kind = nccl\nlist = 2"), "file:2: tenant \"a\": NCCL posts no lists"},
      {with_keys("list = 256"), "file:2: tenant \"a\": list is 256"},
      {with_keys("transfer = 1k"), "file:2: tenant \"a\": transfer is 1 KiB"},
      {with_keys("stop = 40%"), "file:2: tenant \"a\": stop is 40% but must be after warm_up"},
      {with_keys("count = 3\nstagger = 50%"), "file:2: tenant \"a3\": start is 100%"},
      {with_keys("stagger = 1%"), "file:2: stagger needs a count"},
      {with_keys("count = 2\n[tenant a2]"), "file:4: tenant \"a2\": another tenant has this name"},
      {with_keys("count = 64\n[tenant b]"), "file:4: tenant \"b\": a scenario may have at most 64"},
  }));
  const std::string error = error_of([&input = text] { parse_scenario(input, "file"); });
  CHECK(error.substr(0, message.size()) == message);
}

TEST_CASE("the built-in scenarios load") {
  for (const BuiltIn& built_in : built_in_scenarios()) {
    CHECK(load_scenario(std::string(built_in.name)).tenants.size() >= 2);
  }
  const ab::Scenario many = load_scenario("many-tenants");
  REQUIRE(many.tenants.size() == 17);
  CHECK(many.tenants[0].start == 0);
  CHECK(many.tenants[15].name == "bulk16");
  CHECK(many.tenants[15].start == Approx(0.45));
  CHECK(ab::is_latency_probe(load_scenario("inference").tenants.at(0)));
}

TEST_CASE("a file that is missing, a directory or too large is refused") {
  const ScratchDirectory scratch;
  const std::string path = scratch.path / "scenario";
  CHECK(error_of([&] { load_scenario(path); }).find("qp-hog") != std::string::npos);
  CHECK(error_of([&] { load_scenario(scratch.path); }).starts_with("cannot read"));
  std::ofstream(path) << with_keys("");
  CHECK(load_scenario(path).tenants.size() == 1);
  std::ofstream(path, std::ios::app) << std::string(1_MiB, '#');
  CHECK(error_of([&] { load_scenario(path); }).find("over 1 MiB") != std::string::npos);
}

TEST_CASE("a tenant has a host, and a QP for each peer") {
  const ab::Scenario scenario = parse_scenario(
      with_keys(
          "count = 2\nhost = rack/h*\npeers = x*, y\nfabric_target = 10us\nspread_paths = move"),
      "file");
  const ab::Tenant& second = scenario.tenants.at(1);
  CHECK(second.host == "rack/h2");
  CHECK(second.peers == std::vector<std::string>{"x2", "y"});
  CHECK(second.qps == 2);
  CHECK(second.fabric_target_ns == 10_us);
  CHECK(second.spread_paths == SpreadPaths::move);
  for (const auto& [keys, error] : {std::pair{"host = a\npeers = a", "among its peers"},
                                    {"peers = a, b\nqps = 1", "number of peers"},
                                    {"host = a\ndistance = 3", "no distance"}}) {
    const std::string text = keys;
    CHECK_THAT(error_of([&] { tenant_with(text); }), Catch::Contains(error));
  }
}
