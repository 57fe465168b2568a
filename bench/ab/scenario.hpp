// Who sends what in a comparison. docs/ab.md describes the file format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "perf_shim/base/units.hpp"

namespace perf_shim::ab {

// One process.
struct Tenant {
  std::string name;
  bool reads = false;  // else it writes
  std::uint64_t message_bytes = 1_MiB;
  std::uint32_t qps = 1;
  std::uint32_t depth = 128;         // requests outstanding on each QP
  std::uint32_t list = 1;            // requests in one post; only the last is signalled
  std::int64_t gap_ns = 0;           // a pause after each transfer
  std::uint64_t transfer_bytes = 0;  // sent to the end before the next begins; zero: endless
  bool sleeps = false;               // on a completion channel; else it polls
  bool managed = true;               // false: it runs without the shim in every run
  double weight = 1;
  std::uint32_t distance = 1;  // multiplies the round trip to its peer; modelled only

  // As parts of the run, from 0 to 1, so that a scenario fits any device's time scale.
  double start = 0;
  double stop = 1;
};

// A tenant whose figure of merit is its latency, not its rate.
inline bool is_latency_probe(const Tenant& tenant) {
  return tenant.qps * tenant.depth == 1 && tenant.message_bytes <= 16_KiB;
}

struct Scenario {
  std::string name;
  std::int64_t modelled_duration_ns = 20_ms;  // the budget of virtual time
  double warm_up = 0.5;                       // the part of the run that the figures leave out
  std::vector<Tenant> tenants;
};

}  // namespace perf_shim::ab
