// On the emulated InfiniBand port every LID leads back to the port, and stands for a distance: so
// many idle round trips.
#pragma once

#include <cstdint>

namespace perf_shim::nic {

inline constexpr std::uint32_t max_distance = 1000;
inline constexpr std::uint32_t max_peers = 32;  // at one distance, within the unicast LIDs

// `twin` tells the peers at one distance apart, from zero.
inline std::uint16_t lid_at(std::uint32_t distance, std::uint32_t twin) {
  return static_cast<std::uint16_t>(twin * max_distance + distance);
}

// Zero for LID 0, which nobody has.
inline std::uint32_t distance_of(std::uint16_t lid) {
  return lid == 0 ? 0 : (lid - 1U) % max_distance + 1;
}

}  // namespace perf_shim::nic
