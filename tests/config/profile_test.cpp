#include "perf_shim/config/configuration.hpp"
#include "reading.hpp"

using namespace perf_shim;

TEST_CASE("each source adds its profiles, and none drops the earlier ones") {
  const std::string policy = "version = 1\nprofile = ucx";
  CHECK(Reading({}, policy).shown("profile") == "ucx");
  CHECK(Reading({"PERF_SHIM_PROFILE=NCCL"}, policy, "version = 1\nprofile = libfabric")
            .shown("profile") == "nccl,ucx,libfabric");
  CHECK(Reading({"PERF_SHIM_PROFILE=none, libfabric"}, policy).shown("profile") == "libfabric");
  CHECK(Reading({}, policy + "\n[user root]\nprofile = none").shown("profile") == "none");
}

TEST_CASE("a list with a wrong profile changes nothing") {
  const Reading reading({"PERF_SHIM_PROFILE=none,libfabric,mpi"}, "version = 1\nprofile = ucx");
  CHECK(reading.shown("profile") == "ucx");
  CHECK(reading.complaints().starts_with("PERF_SHIM_PROFILE is"));
}

TEST_CASE("a lock keeps the site's profiles, and lets a job add its own") {
  const std::string policy = "version = 1\nprofile = ucx\nlock = all";
  const Reading adding({"PERF_SHIM_PROFILE=nccl"}, policy);
  CHECK(adding.shown("profile") == "nccl,ucx");
  CHECK(adding.complaints().empty());
  const Reading dropping({"PERF_SHIM_PROFILE=none"}, policy);
  CHECK(dropping.shown("profile") == "ucx");
  CHECK(dropping.complaints() == R"(PERF_SHIM_PROFILE is "none" but policy:3 locks it at "ucx")");
}

TEST_CASE("only a profile with variables makes a program read the settings as it starts") {
  const auto is_needed_with = [](const std::string& policy) {
    const ScratchDirectory scratch;
    const std::string path = scratch.path / "policy";
    if (!policy.empty()) std::ofstream(path) << "version = 1\n" << policy;
    return may_need_profiles({.environment = {}, .administrator_file = path});
  };
  CHECK_FALSE(is_needed_with(""));
  CHECK_FALSE(is_needed_with("[user backup]\nweight = 2"));
  CHECK_FALSE(is_needed_with("# profile = ucx\nlock = profile"));
  CHECK_FALSE(is_needed_with("profile = nccl"));
  CHECK(is_needed_with("[partition mpi]\nexport PERF_SHIM_PROFILE=UCX"));
}
