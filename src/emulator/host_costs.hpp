#pragma once

namespace perf_shim::nic {

// What the host's work costs in the timing model: CPU cost, as instructions that bench/cpu/run
// counted, at the speed of the stock post. A doorbell there is a store to RAM; the real one is
// part of Profile::doorbell_ns.
inline constexpr double ns_per_instruction = 0.14;

struct HostCosts {
  double post;  // a call that rings a doorbell, without its WQEs
  double wqe;   // each WQE that moves data
  double wait;  // each WAIT or ENABLE
  double poll;  // a poll, without its CQEs
  double cqe;
  double scheduling;  // once, if anything was posted or polled
};

inline constexpr HostCosts stock_costs{
    .post = 154, .wqe = 169, .wait = 115, .poll = 98, .cqe = 100, .scheduling = 0};
// With the shim in the process. These are the counts of the first release, so a request that
// passes is charged too much. For a small request, as if it came in a chain.
inline constexpr HostCosts passing_costs{
    .post = 154, .wqe = 354, .wait = 140, .poll = 127, .cqe = 451, .scheduling = 0};
// And for any other, as if it were a piece.
inline constexpr HostCosts scheduled_costs{
    .post = 154, .wqe = 670, .wait = 140, .poll = 127, .cqe = 451, .scheduling = 1170};

// Each NOP that an ENABLE releases. The poll of their CQE is charged like any other.
inline constexpr double tick_instructions = 15;

// The CPU time that a thread spends on going to sleep and being woken. Assumed, not measured.
inline constexpr double sleep_cpu_ns = 2000;
// Until it runs again. Assumed, not measured.
inline constexpr double wake_delay_ns = 5000;
inline constexpr double wake_jitter_ns = 1000;  // either way

}  // namespace perf_shim::nic
