#pragma once

namespace perf_shim::nic {

// The host in the timing model; docs/emulator.md says where each value comes from.
struct HostProfile {
  static constexpr double usual_ns_per_instruction = 0.14;
  static constexpr double usual_sleep_cpu_ns = 2000;

  double cpu_factor = 1;       // 2 is a host half as fast
  double doorbell_cpu_ns = 0;  // the store to the device, with its fences
  double wake_up_ns = 5000;    // until a thread that slept runs again, on average
  bool stalls = false;

  [[nodiscard]] double time_ns(double instructions) const {
    return instructions * usual_ns_per_instruction * cpu_factor;
  }
  // What a thread spends on going to sleep and being woken.
  [[nodiscard]] double sleep_cpu_ns() const { return usual_sleep_cpu_ns * cpu_factor; }
};

// In instructions, as bench/cpu/run counts them.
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

}  // namespace perf_shim::nic
