#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "host_costs.hpp"
#include "variant.hpp"

namespace perf_shim::nic {

inline constexpr std::uint32_t bond_links = 2;

// From this size on a payload is not inline, and its ACK may wait.
inline constexpr std::uint64_t large_request_bytes = 1024;

// The timing model's parameters; docs/emulator.md says where each comes from.
struct Profile {
  double link_gbps = 100;  // of each link
  bool is_bond = false;
  std::uint32_t mtu_bytes = 4096;
  std::uint32_t packet_overhead_bytes = 82;
  std::uint32_t transmit_queue_bytes = 130'000;
  double extra_small_turns = 0.23;  // per round of the arbiter

  double wqe_ns = 72;           // between two WQEs of one QP
  double contention_ns = 0.85;  // added to that by each other QP that has WQEs
  double read_wqe_ns = 145;
  double wait_ns = 80.6;
  double enable_ns = 350;

  // Together, with the host's own work, the idle round trip.
  double doorbell_ns = 400;
  double network_ns = 1000;  // there and back
  double completion_ns = 300;
  double mean_jitter_ns = 100;

  // For large requests only, so a bulk job's delay no longer tells what a small message meets.
  double ack_delay_ns = 0;
  double payload_fetch_ns = 0;

  Variant variant = Variant::works;
  HostProfile host;

  [[nodiscard]] std::uint32_t links() const { return is_bond ? bond_links : 1; }
};

// Only 100 Gb/s is calibrated: other rates scale the queue.
constexpr Profile profile_of(std::uint32_t link_gbps, bool is_bond = false) {
  return {.link_gbps = static_cast<double>(link_gbps),
          .is_bond = is_bond,
          .transmit_queue_bytes = Profile().transmit_queue_bytes / 100 * link_gbps};
}

inline constexpr std::array<std::pair<std::string_view, Profile>, 4> profile_names{{
    {"25", profile_of(25)},
    {"100", profile_of(100)},
    {"400", profile_of(400)},
    {"2x100", profile_of(100, true)},
}};

}  // namespace perf_shim::nic
