#include "perf_shim/schedule/yield_pacer.hpp"

#include <algorithm>

namespace perf_shim {
namespace {

constexpr double pieces_per_measurement = 256;
constexpr double search_step = 1.25;
constexpr double hover_step = 1.02;
// Speeds this close to the best count as the best.
constexpr double tolerance = 0.015;
// The best speed fades, or one lucky measurement would hide the knee for good.
constexpr double fading = 0.998;

}  // namespace

void YieldPacer::observe(double pieces, std::int64_t now_ns, double most_waits_per_piece) {
  if (start_ns_ == 0) {
    start_ns_ = now_ns;
    pieces_ = 0;
    return;
  }
  pieces_ += pieces;
  if (pieces_ < pieces_per_measurement || now_ns <= start_ns_) return;

  const double speed = pieces_ * wqes_per_piece_ / static_cast<double>(now_ns - start_ns_);
  const bool faster = speed > best_wqes_per_ns_ * (1 + tolerance);
  const bool saturated = !faster && speed > best_wqes_per_ns_ * (1 - tolerance);
  found_knee_ |= !faster;
  const double step = found_knee_ ? hover_step : search_step;
  wqes_per_piece_ = std::clamp(saturated ? wqes_per_piece_ / step : wqes_per_piece_ * step, 1.0,
                               1 + most_waits_per_piece);
  best_wqes_per_ns_ = std::max(best_wqes_per_ns_ * fading, speed);
  start_ns_ = now_ns;
  pieces_ = 0;
}

}  // namespace perf_shim
