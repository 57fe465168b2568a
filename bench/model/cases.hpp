// Building blocks for the modelled cases.
#pragma once

#include <string>
#include <vector>

#include "tool/runner/run.hpp"

namespace perf_shim::ab {

inline Tenant bulk(std::string name = "bulk", std::uint32_t qps = 1, std::uint64_t bytes = 1_MiB) {
  return {.name = std::move(name), .message_bytes = bytes, .qps = qps};
}

inline Tenant latency() { return {.name = "latency", .message_bytes = 16, .depth = 1}; }

inline Tenant rate(std::string name = "rate") {
  return {.name = std::move(name), .message_bytes = 16, .list = 32};
}

// Each prints a table, and returns how many of its rows missed their target.
int report_calibration();
int report_targets(const std::string& backend, const std::string& only);

}  // namespace perf_shim::ab
