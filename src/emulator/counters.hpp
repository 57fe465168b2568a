#pragma once

#include <compare>
#include <cstdint>
#include <set>

namespace perf_shim::nic {

// How a QP's packets are marked.
struct Marking {
  std::uint8_t service_level;
  std::uint8_t traffic_class;
  std::uint16_t source_port;

  // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison with zero
  auto operator<=>(const Marking&) const = default;
};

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
  std::set<Marking> paths;
};

}  // namespace perf_shim::nic
