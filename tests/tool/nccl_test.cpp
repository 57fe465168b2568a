#include <fstream>
#include <sstream>

#include "../support/catch.hpp"
#include "../support/scratch.hpp"
#include "tool/ab/nccl_check.hpp"
#include "tool/ab/scenario_file.hpp"

using namespace perf_shim;
using namespace perf_shim::cli;

namespace {

// A host's two files, and an environment without NCCL's variables.
struct NcclHost {
  NcclHost() {
    for (const char* name : {"NCCL_IB_RECEIVER_SIDE_MATCHING_SCHEME", "NCCL_IB_OOO_RQ",
                             "NCCL_IB_RESILIENCY_PORT_FAILOVER", "NCCL_IB_ADAPTIVE_ROUTING"}) {
      unsetenv(name);
    }
    setenv("NCCL_CONF_FILE", (scratch.path / "own").c_str(), 1);
  }

  [[nodiscard]] std::optional<nccl::Obstacle> obstacle(const std::string& policy,
                                                       const std::string& host_file) const {
    std::ofstream(scratch.path / "policy") << "version = 1\n" << policy;
    std::ofstream(scratch.path / "host") << host_file;
    return nccl::obstacle_in_settings(
        read_configuration({.environment = {}, .administrator_file = scratch.path / "policy"}),
        nccl::Variables(scratch.path / "host"));
  }

  ScratchDirectory scratch;
};

// With a p99 of 2 us alone and a rate of 100 Gb/s without the shim.
Comparison judged(double shared_p99_us, ab::Figures shimmed) {
  const auto runner = [&](const ab::Scenario& scenario, const ab::Plan& plan) {
    ab::Figures figures{.p99_us = scenario.tenants.size() > 1 ? shared_p99_us : 2, .gbps = 100};
    if (plan.treatment == ab::Treatment::shim) figures = shimmed;
    figures.timeline_gbps = {figures.gbps};
    return ab::Result{1_ms, std::vector(scenario.tenants.size(), figures)};
  };
  std::ostringstream progress;
  Comparison comparison =
      compare({.scenario = load_scenario("nccl"), .baselines = false}, runner, progress);
  judge_nccl(comparison, std::nullopt);
  return comparison;
}

}  // namespace

TEST_CASE_METHOD(NcclHost, "the administrator's split_imm can be an obstacle") {
  CHECK_FALSE(obstacle("", ""));
  CHECK(obstacle("split_imm = no", "").value().fix.ends_with("/policy:2"));
  CHECK_FALSE(obstacle("split_imm = no", "NCCL_IB_ADAPTIVE_ROUTING=1"));
  CHECK_FALSE(obstacle("split_imm = yes", ""));
  CHECK(obstacle("split_imm = yes", "NCCL_IB_RESILIENCY_PORT_FAILOVER=1").value().corrupts);
}

TEST_CASE_METHOD(NcclHost, "NCCL's files are read as NCCL reads them") {
  const auto [text, matches_by_id] = GENERATE(table<std::string, bool>({
      {"NCCL_IB_RECEIVER_SIDE_MATCHING_SCHEME=1\r\n", true},
      {"NCCL_IB_RECEIVER_SIDE_MATCHING_SCHEME=-2", false},
      {"NCCL_IB_OOO_RQ=0x1\nNCCL_IB_ADAPTIVE_ROUTING=1", true},
      {"NCCL_IB_OOO_RQ=0\nNCCL_IB_OOO_RQ=1", false},
      {"#NCCL_IB_OOO_RQ=1", false},
      {"NCCL_IB_OOO_RQ = 1", false},
  }));
  CAPTURE(text);
  CHECK(obstacle("", text).has_value() == matches_by_id);
}

TEST_CASE_METHOD(NcclHost, "the user's file comes before the host's") {
  CHECK(obstacle("", "NCCL_IB_OOO_RQ=1").value().reason.find("/host") != std::string::npos);
  std::ofstream(scratch.path / "own") << "NCCL_IB_OOO_RQ=0\n";
  CHECK_FALSE(obstacle("", "NCCL_IB_OOO_RQ=1"));
}

TEST_CASE("the NCCL check wants half of the delay gone and nine tenths of the rate kept") {
  CHECK(judged(12, {.p99_us = 7, .gbps = 90}).nccl_is_isolated == true);
  CHECK(judged(12, {.p99_us = 7.1, .gbps = 90}).nccl_is_isolated == false);
  CHECK(judged(12, {.p99_us = 7, .gbps = 89}).nccl_is_isolated == false);
  CHECK(judged(2, {.p99_us = 2.5, .gbps = 100}).nccl_is_isolated == true);
  CHECK(judged(12, {.p99_us = 0, .gbps = 100}).nccl_is_isolated == false);
}

TEST_CASE("the NCCL check fails on whole messages, however good the figures") {
  const auto with_unsplit = [](std::uint64_t bytes) {
    const nlohmann::ordered_json summary{{"event", "summary"},
                                         {"unsplit_bytes", bytes + 1},
                                         {"unsplit",
                                          {{{"reason", "minor"}, {"fix", "none"}, {"bytes", 1}},
                                           {{"reason", "why"}, {"fix", "how"}, {"bytes", bytes}}}}};
    return judged(12, {.p99_us = 2, .gbps = 100, .events = {summary}});
  };
  const Comparison whole = with_unsplit(12'000'000);
  CHECK(whole.nccl_is_isolated == false);
  CHECK(whole.notes ==
        std::vector<std::string>{"much of the bulk of sender was not split: why; to fix it: how"});
  CHECK(with_unsplit(1_MiB).nccl_is_isolated == true);
}
