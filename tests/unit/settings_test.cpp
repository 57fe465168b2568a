#include "config/reading.hpp"

using namespace perf_shim;

TEST_CASE("an empty variable is an unset one") {
  const Reading reading({"PERF_SHIM_MODE=", "PERF_SHIM_DIR= ", "PERF_SHIM_WEIGHT", "PATH=/bin"});
  CHECK(reading.problems.empty());
  CHECK(reading.settings.mode == Mode::automatic);
  CHECK(reading.settings.board_directory == "/dev/shm/perf-shim");
}

TEST_CASE("each variable sets its field, in any letter case") {
  const Reading reading({"PERF_SHIM_MODE=Always\r", "PERF_SHIM_BACKEND=MLX5",
                         "PERF_SHIM_CLASS=rate", "PERF_SHIM_TENANT=a=b", "PERF_SHIM_WEIGHT=2.5",
                         "PERF_SHIM_SPLIT_IMM=yes", "PERF_SHIM_DIR=/x", "PERF_SHIM_LOG=STDERR"});
  const Settings& settings = reading.settings;
  CHECK(reading.problems.empty());
  CHECK(settings.mode == Mode::always);
  CHECK(settings.backend == BackendChoice::mlx5);
  CHECK(settings.declared_class == TenantClass::rate);
  CHECK(settings.tenant == "a=b");
  CHECK(settings.weight == 2.5);
  CHECK(settings.split_immediate == SplitImmediate::yes);
  CHECK(settings.board_directory == "/x");
  CHECK(settings.log == "stderr");
}

TEST_CASE("sizes are read as people type them") {
  const std::string entry = GENERATE("16384", "16k", "16K", "16 KiB", "16KB", " 16 kb ");
  CHECK(Reading({"PERF_SHIM_CHUNK=" + entry}).settings.chunk_bytes == 16384);
}

TEST_CASE("a wrong value is named, and changes nothing") {
  const std::string entry = GENERATE(
      "PERF_SHIM_MODE=fast", "PERF_SHIM_CLASS=idle", "PERF_SHIM_WEIGHT=0", "PERF_SHIM_WEIGHT=nan",
      "PERF_SHIM_WEIGHT=1,5", "PERF_SHIM_CHUNK=-1", "PERF_SHIM_CHUNK=128",
      "PERF_SHIM_CHUNK=99999999999G", "PERF_SHIM_CHUNK=16Q", "PERF_SHIM_SPLIT_IMM=2",
      "PERF_SHIM_RATE_CAP=10", "PERF_SHIM_RATE_CAP=10G", "PERF_SHIM_LATENCY_TARGET=20",
      "PERF_SHIM_SERVICE_LEVEL=bulk=16", "PERF_SHIM_TRAFFIC_CLASS=160", "PERF_SHIM_MOOD=off");
  const Reading reading({entry});
  REQUIRE(reading.problems.messages().size() == 1);
  CHECK(reading.complaints().starts_with(entry.substr(0, entry.find('='))));
  CHECK(reading.settings.mode == Mode::automatic);
  CHECK(reading.settings.weight == 1);
  CHECK(reading.settings.chunk_bytes == 0);
}

TEST_CASE("the tenant is the named one, else the Slurm job, else the pod") {
  std::vector<std::string> environment{"HOSTNAME=web-0"};
  const auto tenant_with = [&](std::string_view entry) {
    environment.emplace_back(entry);
    return Reading(environment).settings.tenant;
  };
  CHECK(tenant_with("USER=x").empty());
  CHECK(tenant_with("KUBERNETES_SERVICE_HOST=api") == "pod:web-0");
  CHECK(tenant_with("SLURM_JOB_ID=17") == "slurm:17");
  CHECK(tenant_with("PERF_SHIM_TENANT=team") == "team");
}

TEST_CASE("rates are read as people type them") {
  const std::string entry = GENERATE("10Gbit", "10 gbit/s", "10Gbps", "10GBPS", "10 Gb/s",
                                     "10000Mbit", "1.25GB/s", "1.25GBps", "1250 mbytes/sec");
  CHECK(Reading({"PERF_SHIM_RATE_CAP=" + entry}).settings.rate_cap_bytes_per_ns == 1.25);
}

TEST_CASE("a target, classes for each QP, and priorities on the fabric are read") {
  const Reading reading({"PERF_SHIM_LATENCY_TARGET=20 us", "PERF_SHIM_CLASS=Per-QP",
                         "PERF_SHIM_TRAFFIC_CLASS=Latency=160, bulk=32"});
  const Settings& settings = reading.settings;
  CHECK(reading.problems.empty());
  CHECK(settings.latency_target_ns == 20_us);
  CHECK(settings.classes_each_qp);
  CHECK(settings.traffic_classes[static_cast<std::size_t>(TenantClass::latency)] == 160);
  CHECK(settings.traffic_classes[static_cast<std::size_t>(TenantClass::bulk)] == 32);
  CHECK(!settings.traffic_classes[static_cast<std::size_t>(TenantClass::rate)]);
}

TEST_CASE("a near miss gets a suggestion, and a far one none") {
  const auto [entry, ending] = GENERATE(table<std::string, std::string>({
      {"PERF_SHIM_MOOD=off", "(did you mean PERF_SHIM_MODE?)"},
      {"perf_shim_weight=2", "(did you mean PERF_SHIM_WEIGHT?)"},
      {"PERF_SHIM_COLOUR=red", "is not a setting"},
      {"PERF_SHIM_CLASS=perqp", "(did you mean per-qp?)"},
      {"PERF_SHIM_BACKEND=soft", "(did you mean software?)"},
      {"PERF_SHIM_MODE=quick", "observe or off"},
  }));
  CAPTURE(entry);
  CHECK(Reading({entry}).complaints().ends_with(ending));
}

TEST_CASE("quotes around a value go, but a tenant's name keeps its own") {
  const Reading reading(
      {"PERF_SHIM_MODE='off'", "PERF_SHIM_LOG=\"/a b\"", "PERF_SHIM_TENANT=\"x\""});
  CHECK(reading.settings.mode == Mode::off);
  CHECK(reading.settings.log == "/a b");
  CHECK(reading.settings.tenant == "\"x\"");
}
