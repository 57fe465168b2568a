// One scenario without and with a treatment, and who was harmed.
//
// A tenant is harmed if its figure is more than 10% worse than both its result without the shim and
// what its fair share (fair_share.hpp) would give it. The figure, and that fair result, are:
//   steady    its rate: its rate alone, over its mean stretch
//   bursty    the mean time of a transfer: that alone, times its mean stretch
//   latency   its p99: that alone, times its worst stretch, plus a packet of each neighbour that
//             sends its way. One that sends too seldom for a p99 is only a neighbour
//   steps     their p99. They have no share of their own, so the result without the shim counts
// It is harm too if all together put less than 90% as much on the wire as without the shim.
#pragma once

#include <string>
#include <vector>

#include "tool/runner/run.hpp"

namespace perf_shim::ab {

struct Finding {
  std::string who;
  std::string figure;  // with its unit
  double with = 0;
  double without = 0;
  double fair = 0;   // zero if it has no share
  double times = 1;  // how much worse `with` is than the worse of those two
  bool is_harm = false;
};

// A latency tenant's p99, as a multiple of that alone.
struct Victim {
  double with = 1;
  double without = 1;
  bool has_unshimmed_neighbour = false;
};

struct Verdict {
  std::vector<Finding> findings;
  std::vector<Victim> victims;
};

// By tenant. No change to the shim changes these.
struct Unshimmed {
  std::vector<Figures> alone;
  std::vector<Figures> together;
};

Unshimmed run_unshimmed(const Scenario& scenario, const Plan& plan);

// Runs it under `plan`, and compares.
Verdict try_scenario(const Scenario& scenario, const Unshimmed& unshimmed, const Plan& plan);

}  // namespace perf_shim::ab
