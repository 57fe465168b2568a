#pragma once

#include <cstdint>

namespace perf_shim {

// Finds how many 0_WAITs to put after each piece, without knowing what one costs.
//
// They should stretch a burst to just the rate that the link can take. A QP executes WQEs at some
// fixed top speed: while we stay below the best speed seen, more WAITs are free; once we run at
// it, they are the bottleneck. So the count climbs to that knee and hovers there.
class YieldPacer {
 public:
  // `pieces` completed just now.
  void observe(double pieces, std::int64_t now_ns, double most_waits_per_piece);

  // The link was not kept busy, so the present measurement says nothing.
  void interrupt() { start_ns_ = 0; }

  [[nodiscard]] double waits_per_piece() const { return wqes_per_piece_ - 1; }

 private:
  double wqes_per_piece_ = 2;
  double best_wqes_per_ns_ = 0;
  double pieces_ = 0;
  std::int64_t start_ns_ = 0;
  bool found_knee_ = false;
};

}  // namespace perf_shim
