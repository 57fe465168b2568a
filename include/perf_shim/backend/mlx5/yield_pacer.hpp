#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace perf_shim::mlx5 {

// How long a QP takes over its WQEs, as the self-test measured it. Never too low.
struct WqeTimes {
  double plain_ns = 0;
  double wait_ns = 0;   // zero: the QP cannot yield
  double timer_ns = 0;  // for a timer, without its ticks of `plain_ns` each
};

// What holds a piece back in its own send queue: a run of 0_WAITs, or else a timer. That is an
// ENABLE and a WAIT, however long the gap.
struct Yield {
  static constexpr std::uint32_t ticks_per_timer = 1023;  // in all of its gaps together

  std::uint16_t waits;
  std::uint16_t timer_ticks;

  [[nodiscard]] std::uint32_t wqes() const { return timer_ticks > 0 ? 2 : waits; }
};

// Spaces one QP's pieces, so that a burst from a host that woke late reaches the shared queue no
// faster than the pace. A piece that is posted on time needs no gap.
class YieldPacer {
 public:
  static constexpr std::uint16_t most_timer_ticks = Yield::ticks_per_timer / 4;

  struct Pace {
    double bytes_per_ns = 0;  // zero: no gaps
    std::uint16_t most_waits = 0;
    bool has_timer = false;
  };

  // Time has passed, and the QP has no more than this many WQEs left.
  void advance(std::int64_t now_ns, std::uint32_t wqes, const WqeTimes& times) {
    const double excess_ns =
        std::max(busy_for_ns_ - wqes * std::max(times.plain_ns, times.wait_ns), 0.0);
    // The times are too high, and that error must not pile up over a long stream.
    const double elapsed_ns =
        excess_ns + 1.05 * static_cast<double>(now_ns - std::exchange(last_ns_, now_ns));
    busy_for_ns_ = std::max(busy_for_ns_ - elapsed_ns, 0.0);
    due_in_ns_ = std::max(due_in_ns_ - elapsed_ns, busy_for_ns_);
  }

  // The same for a QP that is known to be busy still: the next piece gets its whole gap.
  void advance_while_busy(std::int64_t now_ns, std::uint32_t wqes, const WqeTimes& times) {
    const double gap_ns = due_in_ns_ - busy_for_ns_;
    advance(now_ns, wqes, times);
    due_in_ns_ = busy_for_ns_ + gap_ns;
  }

  // Returns what to put before the piece. Fractions carry over to the next one.
  Yield admit(std::uint64_t bytes, const Pace& pace, const WqeTimes& times) {
    const double wanted_ns = due_in_ns_ - busy_for_ns_;
    const bool is_timed = pace.has_timer && wanted_ns >= times.timer_ns + times.plain_ns;
    const double fixed_ns = is_timed ? times.timer_ns : 0;
    const double step_ns = is_timed ? times.plain_ns : times.wait_ns;
    const double steps = std::clamp<double>((wanted_ns - fixed_ns) / step_ns, is_timed ? 1 : 0,
                                            is_timed ? most_timer_ticks : pace.most_waits);
    const auto count = static_cast<std::uint16_t>(steps);
    due_in_ns_ =
        busy_for_ns_ + fixed_ns + steps * step_ns + static_cast<double>(bytes) / pace.bytes_per_ns;
    busy_for_ns_ += fixed_ns + count * step_ns + times.plain_ns;
    return is_timed ? Yield{.timer_ticks = count} : Yield{.waits = count};
  }

  // How long the piece just admitted will wait in its own send queue.
  [[nodiscard]] double held_ns(const WqeTimes& times) const {
    return busy_for_ns_ - times.plain_ns;
  }

 private:
  std::int64_t last_ns_ = 0;
  double busy_for_ns_ = 0;  // until the QP has worked through what it was given
  double due_in_ns_ = 0;    // until the pace allows the next piece
};

}  // namespace perf_shim::mlx5
