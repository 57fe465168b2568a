// What the runner tells a tenant's process, as JSON on its command line.
#pragma once

#include <nlohmann/json.hpp>

#include "run.hpp"

namespace perf_shim::ab {

inline constexpr std::size_t timeline_steps = 200;

struct Ticket {
  Tenant tenant;
  Treatment treatment = Treatment::none;
  std::string device;  // empty: the emulated NIC
  std::string peer;
  int gid_index = -1;

  std::uint32_t host = 0;  // in the fabric
  std::vector<std::uint32_t> peer_hosts;
  std::int64_t wall_epoch_ns = 0;  // for the virtual clock
  std::int64_t start_ns = 0;       // on that clock; a real run is started through stdin
  std::int64_t duration_ns = 0;
  double warm_up = 0;

  // What the baselines would learn from their daemons.
  double link_gbps = 0;
  std::uint32_t bulk_tenants = 0;
  bool has_small_tenants = false;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tenant, opcode, message_bytes, qps, depth, list, signal_every,
                                   gap_ns, transfer_bytes, sleeps, poll_every_ns, managed,
                                   step_bytes, distances, is_nccl, is_ucx, start, stop)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ticket, tenant, treatment, device, peer, gid_index, host,
                                   peer_hosts, wall_epoch_ns, start_ns, duration_ns, warm_up,
                                   link_gbps, bulk_tenants, has_small_tenants)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Figures, p50_us, p99_us, p999_us, gbps, mops, cpu_cores,
                                   wakeups_per_second, transfer_mean_us, transfer_p50_us,
                                   transfer_p99_us, latency_quantiles, timeline_gbps,
                                   timeline_worst_us)

// A tenant that leaves within the warm-up is measured over its own run.
inline double measured_from(const Tenant& tenant, double warm_up) {
  return warm_up < tenant.stop ? std::max(warm_up, tenant.start) : tenant.start;
}

// As the published policies class it.
inline bool is_bulk(const Tenant& tenant) {
  return tenant.message_bytes >= 1_KiB && !is_latency_probe(tenant);
}

inline bool runs_baseline(const Ticket& ticket) {
  return ticket.treatment >= Treatment::paper && is_bulk(ticket.tenant) && ticket.tenant.managed &&
         !ticket.tenant.is_ucx;
}

// Enough that a stall or a slow wake-up does not leave the link idle.
inline constexpr std::uint32_t baseline_pieces_in_flight = 192;

}  // namespace perf_shim::ab
