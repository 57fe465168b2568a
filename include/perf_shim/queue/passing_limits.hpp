#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "perf_shim/base/backstop.hpp"
#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// What a port lets its QPs post without asking. Read for each request, and written rarely.
struct alignas(64) PassingLimits {
  static constexpr std::uint64_t everything = std::uint64_t{1} << 62U;

  struct Limit {
    std::atomic<bool> schedules_small{false};
    // Bound a flow's own allowance for large requests.
    std::atomic<std::uint64_t> least_bytes{everything};
    std::atomic<std::uint64_t> most_bytes{everything};
  };

  // The first request after a long silence has the policy look at the port at once.
  void note_traffic() {
    if (!is_dormant.load(std::memory_order_relaxed) || !is_dormant.exchange(false)) return;
    open_for_small();
    backstop->request(backstop->review_wanted);
  }

  void open_for_small() {
    const bool needs_a_look = is_dormant || std::ranges::any_of(directions.values, [](auto& limit) {
                                return limit.schedules_small.load();
                              });
    free_below_bytes = needs_a_look ? 0 : small_request_bytes;
  }

  // A shorter request needs no other look.
  std::atomic<std::uint32_t> free_below_bytes{small_request_bytes};
  std::atomic<bool> is_dormant{false};
  PerDirection<Limit> directions;
  Backstop* backstop = nullptr;
};

// For a QP that has no port, or is not ready to send.
inline constinit PassingLimits no_limits;

}  // namespace perf_shim
