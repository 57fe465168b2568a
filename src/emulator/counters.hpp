#pragma once

#include <cstdint>

namespace perf_shim::nic {

// What the NIC itself saw; docs/emulator.md defines each.
struct Counters {
  std::uint64_t wqes = 0;
  std::uint64_t packets = 0;
  std::uint64_t bytes = 0;
  std::uint64_t cqes = 0;
  std::uint64_t fences = 0;
  std::uint64_t waits = 0;
  std::uint64_t blocking_waits = 0;
  std::uint64_t enables = 0;
  std::uint64_t failed_wqes = 0;
  std::uint64_t cq_overruns = 0;
};

}  // namespace perf_shim::nic
