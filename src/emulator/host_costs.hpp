#pragma once

#include <algorithm>
#include <cstdint>

namespace perf_shim::nic {

// The host in the timing model; docs/emulator.md says where each value comes from.
struct HostProfile {
  static constexpr double usual_ns_per_instruction = 0.19;
  static constexpr double usual_sleep_cpu_ns = 11'000;

  double cpu_factor = 1;         // 2 is a host half as fast
  double doorbell_cpu_ns = 100;  // the store to the device, with its fences
  double wake_up_ns = 15'000;    // until a thread that slept runs again, on average
  bool stalls = false;

  [[nodiscard]] double time_ns(double instructions) const {
    return instructions * usual_ns_per_instruction * cpu_factor;
  }
  // What a thread spends on going to sleep and being woken. It passes while the thread is away.
  [[nodiscard]] double sleep_cpu_ns() const {
    return std::min(usual_sleep_cpu_ns * cpu_factor, wake_up_ns);
  }
};

// In instructions, as bench/cpu/run counts them.
struct HostCosts {
  double post;  // a call that rings a doorbell, without its WQEs
  double wqe;   // each WQE that moves data
  double wait;  // each WAIT or ENABLE
  double poll;  // a poll, without its CQEs
  double cqe;
  double further_cqe;
  double scheduling;  // once, if anything was posted or polled
};

inline constexpr HostCosts stock_costs{.post = 154,
                                       .wqe = 169,
                                       .wait = 115,
                                       .poll = 98,
                                       .cqe = 100,
                                       .further_cqe = 100,
                                       .scheduling = 0};

// The shim's counts. Change them when bench/cpu/run does.
namespace shim_instructions {
inline constexpr double added_to_post = 19;
inline constexpr double added_to_request = 25;        // that passes
inline constexpr double added_to_short_request = 43;  // of 1 to 16 KiB
inline constexpr double added_to_long_request = 168;
inline constexpr double added_to_empty_poll = 14;
inline constexpr double added_to_cqe = 42;
inline constexpr double added_to_further_cqe = 31;  // of one poll
inline constexpr double added_to_wait = 25;
// From one completion to the next post, with the provider's part.
inline constexpr double paced_piece_in_all = 1100;
// More, each time that a post or a completion goes through the scheduler, which reads the clock.
inline constexpr double scheduler_pass = 2000;
// The part of a piece's cost which each further piece of one turn costs again. Assumed.
inline constexpr double added_to_piece = 150;
}  // namespace shim_instructions

// With the shim in the process, for a small request.
inline constexpr HostCosts passing_costs{
    .post = stock_costs.post + shim_instructions::added_to_post,
    .wqe = stock_costs.wqe + shim_instructions::added_to_request,
    .wait = stock_costs.wait + shim_instructions::added_to_wait,
    .poll = stock_costs.poll + shim_instructions::added_to_empty_poll,
    .cqe = stock_costs.cqe + shim_instructions::added_to_cqe,
    .further_cqe = stock_costs.further_cqe + shim_instructions::added_to_further_cqe,
    .scheduling = 0};

constexpr HostCosts passing_costs_for(std::uint64_t large_bytes) {
  HostCosts costs = passing_costs;
  costs.wqe = stock_costs.wqe + (large_bytes <= 16384 ? shim_instructions::added_to_short_request
                                                      : shim_instructions::added_to_long_request);
  return costs;
}

inline constexpr HostCosts scheduled_costs = [] {
  HostCosts costs = passing_costs;
  costs.wqe = stock_costs.wqe + shim_instructions::added_to_piece;
  costs.further_cqe = costs.cqe;
  costs.scheduling =
      shim_instructions::paced_piece_in_all - (costs.poll + costs.cqe + costs.wqe + costs.post);
  return costs;
}();
static_assert(scheduled_costs.scheduling > 0);

// Each NOP that an ENABLE releases. The poll of their CQE is charged like any other.
inline constexpr double tick_instructions = 17;

}  // namespace perf_shim::nic
