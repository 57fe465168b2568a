// The modelled cases, and the tenants that most of them are made of.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench.hpp"

namespace perf_shim::ab {

inline Tenant bulk(std::string name = "bulk", std::uint32_t qps = 1, std::uint64_t bytes = 1_MiB) {
  return {.name = std::move(name), .message_bytes = bytes, .qps = qps};
}

inline Tenant sleeper(std::string name = "sleeper", std::uint32_t qps = 1) {
  return {.name = std::move(name), .qps = qps, .sleeps = true};
}

inline Tenant latency(std::int64_t gap_ns = 0) {
  return {.name = "latency", .message_bytes = 16, .depth = 1, .gap_ns = gap_ns};
}

inline Tenant rate() { return {.name = "rate", .message_bytes = 16, .list = 32}; }

// A case runs once for each seed, and must give the same rows each time.
struct Case {
  std::string name;
  std::function<void(Bench&)> run;
};
using Cases = std::vector<Case>;

Cases calibration_cases();
Cases protection_cases();
Cases share_cases();
Cases scenario_cases();
Cases fabric_cases();

}  // namespace perf_shim::ab
