// On the emulated InfiniBand port every LID leads back to the port, and stands for a distance: so
// many idle round trips.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>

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

// In a fabric the port is RoCE, and each host has an address of the range for benchmarks.
using Address = std::array<std::uint8_t, 16>;
inline Address address_of_host(std::uint32_t host) {
  return {0,
          0,
          0,
          0,
          0,
          0,
          0,
          0,
          0,
          0,
          255,
          255,
          198,
          18,
          static_cast<std::uint8_t>((host + 1) >> 8U),
          static_cast<std::uint8_t>(host + 1)};
}
inline std::optional<std::uint32_t> host_at(std::span<const std::uint8_t, 16> address) {
  const std::uint32_t host = (std::uint32_t{address[14]} << 8U | address[15]) - 1;
  return std::ranges::equal(address, address_of_host(host)) ? std::optional(host) : std::nullopt;
}

}  // namespace perf_shim::nic
