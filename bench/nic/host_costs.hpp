#pragma once

namespace perf_shim::nic {

// What the host's work costs in the timing model. CPU cost, from bench/cpu/run on one core of an
// AMD EPYC; a doorbell there is a store to RAM, so the real one is part of Profile::doorbell_ns.
struct HostCosts {
  double post_ns;  // a call that rings a doorbell, without its WQEs
  double wqe_ns;   // each WQE that moves data
  double wait_ns;  // each WAIT or ENABLE
  double poll_ns;  // a poll, without its CQEs
  double cqe_ns;
};

inline constexpr HostCosts stock_costs{
    .post_ns = 25, .wqe_ns = 19, .wait_ns = 10, .poll_ns = 18, .cqe_ns = 16};
// With the shim in the process: for a small request, which takes the direct lane.
inline constexpr HostCosts direct_lane_costs{
    .post_ns = 35, .wqe_ns = 24, .wait_ns = 10, .poll_ns = 24, .cqe_ns = 30};
// And for any other, as if the port scheduled it.
inline constexpr HostCosts scheduled_costs{
    .post_ns = 60, .wqe_ns = 40, .wait_ns = 12, .poll_ns = 24, .cqe_ns = 90};

// The CPU time that a thread spends on going to sleep and being woken.
inline constexpr double sleep_cpu_ns = 2000;
// Until it runs again. Assumed, not measured.
inline constexpr double wake_delay_ns = 5000;
inline constexpr double wake_jitter_ns = 1000;  // either way

}  // namespace perf_shim::nic
