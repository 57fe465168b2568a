#pragma once

#include <cstdint>
#include <optional>

#include "host_costs.hpp"
#include "variant.hpp"

namespace perf_shim::nic {

// From this size on a payload is not inline, and its ACK may wait.
inline constexpr std::uint64_t large_request_bytes = 1024;

// The timing model's parameters; docs/emulator.md says where each comes from.
struct Profile {
  double link_gbps = 100;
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
};

// For 25, 100 and 400. Only 100 is calibrated: the others change the rate and scale the queue.
inline std::optional<Profile> profile_for_gbps(int link_gbps) {
  if (link_gbps != 25 && link_gbps != 100 && link_gbps != 400) return std::nullopt;
  Profile profile;
  profile.link_gbps = link_gbps;
  profile.transmit_queue_bytes =
      profile.transmit_queue_bytes / 100 * static_cast<std::uint32_t>(link_gbps);
  return profile;
}

}  // namespace perf_shim::nic
