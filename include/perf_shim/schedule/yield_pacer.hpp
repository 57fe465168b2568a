#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace perf_shim {

// How long a QP takes over one WQE, as the self-test measured it. Never too low.
struct WqeTimes {
  double plain_ns = 0;
  double wait_ns = 0;  // zero: the QP cannot yield
};

// Spaces one QP's pieces with 0_WAITs, so that a burst from a host that woke late reaches the
// shared queue no faster than the pace. A piece that is posted on time needs none.
class YieldPacer {
 public:
  // Returns the number of WAITs to put before the piece. Fractions carry over to the next one.
  std::uint32_t admit(std::int64_t now_ns, std::uint64_t bytes, double bytes_per_ns,
                      const WqeTimes& times, double most_waits) {
    // The times are too high, and that error must not pile up over a long stream.
    const double elapsed_ns = 1.05 * static_cast<double>(now_ns - std::exchange(last_ns_, now_ns));
    busy_for_ns_ = std::max(busy_for_ns_ - elapsed_ns, 0.0);
    due_in_ns_ = std::max(due_in_ns_ - elapsed_ns, busy_for_ns_);
    const double waits = std::min((due_in_ns_ - busy_for_ns_) / times.wait_ns, most_waits);
    due_in_ns_ = busy_for_ns_ + waits * times.wait_ns + static_cast<double>(bytes) / bytes_per_ns;
    const auto whole_waits = static_cast<std::uint32_t>(waits);
    busy_for_ns_ += whole_waits * times.wait_ns + times.plain_ns;
    return whole_waits;
  }

  // The QP has no more than this many WQEs left.
  void limit_to(std::uint32_t wqes, const WqeTimes& times) {
    const double excess_ns =
        std::max(busy_for_ns_ - wqes * std::max(times.plain_ns, times.wait_ns), 0.0);
    busy_for_ns_ -= excess_ns;
    due_in_ns_ -= excess_ns;
  }

  // For a piece that must go without its WAITs.
  void admit_at_once(std::int64_t now_ns, const WqeTimes& times) { admit(now_ns, 0, 1, times, 0); }

  // How long the piece just admitted will wait in its own send queue.
  [[nodiscard]] double held_ns(const WqeTimes& times) const {
    return busy_for_ns_ - times.plain_ns;
  }

 private:
  std::int64_t last_ns_ = 0;
  double busy_for_ns_ = 0;  // until the QP has worked through what it was given
  double due_in_ns_ = 0;    // until the pace allows the next piece
};

}  // namespace perf_shim
