#pragma once

#include <algorithm>
#include <cstdint>

namespace perf_shim::mlx5 {

// Keeps a pace where a QP cannot WAIT: NOPs in its own send queue take up the time between its
// pieces. A piece that is posted on time needs none.
class Filler {
 public:
  // Time has passed, and the QP has no more than this many WQEs left, of `tick_ns` each.
  void advance(std::int64_t now_ns, std::uint32_t wqes, double tick_ns) {
    const double elapsed_ns =
        std::max(static_cast<double>(now_ns - last_ns_), busy_for_ns_ - wqes * tick_ns);
    last_ns_ = now_ns;
    tick_ns_ = tick_ns;
    busy_for_ns_ = std::max(busy_for_ns_ - elapsed_ns, 0.0);
    due_in_ns_ = std::max(due_in_ns_ - elapsed_ns, 0.0);
  }

  // Returns the NOPs to put before a piece that takes `duration_ns` at the pace. A gap shorter
  // than `least_gap_ns` is put off, and what does not fit is forgiven.
  std::uint32_t admit(double duration_ns, double least_gap_ns, std::uint32_t most_nops) {
    const double wanted_ns = due_in_ns_ - busy_for_ns_;
    const auto nops = static_cast<std::uint32_t>(
        wanted_ns < least_gap_ns ? 0 : std::min<double>(wanted_ns / tick_ns_, most_nops));
    busy_for_ns_ += nops * tick_ns_;
    due_in_ns_ =
        std::clamp(due_in_ns_, busy_for_ns_, busy_for_ns_ + (nops > 0 ? tick_ns_ : least_gap_ns)) +
        duration_ns;
    busy_for_ns_ += tick_ns_;
    return nops;
  }

  // How long the piece just admitted will wait in its own send queue.
  [[nodiscard]] double held_ns() const { return busy_for_ns_ - tick_ns_; }

 private:
  std::int64_t last_ns_ = 0;
  double tick_ns_ = 1;
  double busy_for_ns_ = 0;  // until the QP has worked through what it was given
  double due_in_ns_ = 0;    // until the pace allows the next piece
};

}  // namespace perf_shim::mlx5
