#include <sys/stat.h>

#include "reading.hpp"

using namespace perf_shim;

TEST_CASE("the environment beats the user's file, which beats the administrator's") {
  const Reading reading({"PERF_SHIM_CHUNK=4k", "PERF_SHIM_WEIGHT="},
                        "version = 1\nmode = always\nweight = 2\nchunk = 1k",
                        "version = 1\nweight = 3\nchunk = 2k\nmode =");
  CHECK(reading.complaints().empty());
  CHECK(reading.source("backend") == "default");
  CHECK(reading.settings.mode == Mode::always);
  CHECK(reading.source("mode") == "policy:2");
  CHECK(reading.settings.weight == 3);
  CHECK(reading.source("weight") == "own:2");
  CHECK(reading.settings.chunk_bytes == 4_KiB);
  CHECK(reading.source("chunk") == "PERF_SHIM_CHUNK");
}

TEST_CASE("a line may be typed in many ways") {
  const std::string line =
      GENERATE("rate_cap=10Gbit", "Rate-Cap : 10 GBIT # fast", "rate cap\t=\t'10 Gb/s';",
               "export PERF_SHIM_RATE_CAP=\"10Gbit\"#x", "  rate_cap = \u201c10\u00a0Gbps\u201d");
  CAPTURE(line);
  const Reading reading({}, "", "\ufeff; mine\r\nVERSION = \"1\"\r\n\r\n" + line + "\r\n");
  CHECK(reading.complaints().empty());
  CHECK(reading.shown("rate_cap") == "10Gbit");
}

TEST_CASE("a comment mark inside a value is kept") {
  const Reading reading({}, "", "version = 1\ntenant = job#1 # x\nlog = \"/a #b; c\" ; x");
  CHECK(reading.settings.tenant == "job#1");
  CHECK(reading.settings.log == "/a #b; c");
}

TEST_CASE("a mistake in a file is named with its line, and the rest holds") {
  const auto [line, message] = GENERATE(table<std::string, std::string>({
      {"mode = obsreve",
       "policy:3: mode is \"obsreve\" but must be auto, always, observe or off (did you mean "
       "observe?)"},
      {"wieght = 3", "policy:3: \"wieght\" is not a setting (did you mean weight?); use mode, "},
      {"cap = 1Gbit", "policy:3: \"cap\" is not a setting (did you mean rate_cap?)"},
      {"config = other", "policy:3: \"config\" is not a setting; use"},
      {"weight = 3", "policy:3: weight is already set at policy:2"},
      {"weight 3", "policy:3: \"weight 3\" must be KEY = VALUE"},
      {"log = \"a", "policy:3: \"\"a\" lacks its closing quote"},
      {"dir = board", "policy:3: dir is \"board\" but must be an absolute path"},
      {"lock = mdoe", "policy:3: \"mdoe\" is not a setting (did you mean mode?)"},
      {"users = root", "policy:3: users belongs in a partition"},
      {"[usr root]\nweight = 3",
       "policy:3: the kind of section is \"usr\" but must be partition, qos, user or tenant (did "
       "you mean user?)"},
      {"[user root\nweight = 3", "policy:3: \"[user root\" must end in ]"},
      {"[qos]\nweight = 3", "policy:3: the heading must be [qos NAME]"},
      {"[user someone]\nchunk = 1", "policy:4: chunk is \"1\" but must be auto, or a size"},
      {"[tenant a]\ntenant = b", "policy:4: a tenant section cannot change the tenant"},
  }));
  const Reading reading({}, "version = 1\nweight = 2\n" + line);
  CHECK(reading.problems.messages().size() == 1);
  CHECK(reading.complaints().substr(0, message.size()) == message);
  CHECK(reading.settings.weight == 2);
}

TEST_CASE("a file without a version is reported, and one of a later version is not read") {
  const Reading without({}, "weight = 2");
  CHECK(without.complaints() == "policy:1: the file must begin with \"version = 1\"");
  CHECK(without.settings.weight == 2);
  const Reading later({}, "", "version = 2\nweight = 2");
  CHECK(later.complaints().starts_with("own:1: version is \"2\" but must be 1"));
  CHECK(later.settings.weight == 1);
  CHECK(Reading({}, "# Nothing yet\n").complaints().empty());
}

TEST_CASE("a file of 1 MiB is read, and a larger one refused") {
  std::string text = "version = 1\nweight = 2\n";
  text.resize(1_MiB, '#');
  CHECK(Reading({}, "", text).settings.weight == 2);
  const Reading reading({}, "", text + '#');
  CHECK(reading.complaints() == "PERF_SHIM_CONFIG: cannot read own: it is over 1 MiB");
  CHECK(reading.settings.weight == 1);
}

TEST_CASE("what is no regular file is refused without waiting for it") {
  const ScratchDirectory scratch;
  REQUIRE(mkfifo((scratch.path / "pipe").c_str(), 0600) == 0);
  for (const std::string path :
       {scratch.path / "pipe", scratch.path, std::filesystem::path("/dev/zero")}) {
    CHECK(Reading({"PERF_SHIM_CONFIG=" + path}).complaints().ends_with("not a regular file"));
    CHECK(!read_configuration({.environment = {}, .administrator_file = path}).problems.empty());
  }
  CHECK(Reading({"PERF_SHIM_CONFIG=/no/such/file"})
            .complaints()
            .ends_with("No such file or directory"));
}

TEST_CASE("a file of another kind gives a few problems, not one for each line") {
  std::string text;
  for (int line = 0; line < 1000; ++line) text += "words\n";
  CHECK(Reading({}, "", text).problems.messages().size() == 20);
}
