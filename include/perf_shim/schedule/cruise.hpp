#pragma once

#include <cstdint>

#include "perf_shim/base/units.hpp"

namespace perf_shim {

// A host that sleeps needs a window that outlasts its sleep, and all of that excess would wait in
// the shared queue. If its QPs can yield, it finds its rate with the window and then cruises: WAITs
// hold it just under that rate, so the excess waits in its own send queue instead.
class Cruise {
 public:
  // After each round. It is `eligible` if the host was late, WAITs spaced the pieces and
  // the window has stopped growing.
  void observe(double bytes_per_ns, bool eligible, std::int64_t now_ns) {
    mean_bytes_per_ns_ += (bytes_per_ns - mean_bytes_per_ns_) / 16;
    if (pace_bytes_per_ns_ > 0) {
      // Only the window can find out what has changed.
      if (now_ns >= end_ns_ || mean_bytes_per_ns_ < 0.9 * pace_bytes_per_ns_) stop();
      return;
    }
    eligible_rounds_ = eligible ? eligible_rounds_ + 1 : eligible_rounds_ / 2;
    if (eligible_rounds_ < rounds_to_settle) return;
    pace_bytes_per_ns_ = margin * mean_bytes_per_ns_;
    end_ns_ = now_ns + duration_ns;
  }

  void stop() { *this = {}; }

  // Zero unless it is cruising.
  [[nodiscard]] double pace_bytes_per_ns() const { return pace_bytes_per_ns_; }

 private:
  static constexpr int rounds_to_settle = 96;
  static constexpr double margin = 0.93;
  static constexpr std::int64_t duration_ns = 500_ms;

  double mean_bytes_per_ns_ = 0;
  double pace_bytes_per_ns_ = 0;
  int eligible_rounds_ = 0;
  std::int64_t end_ns_ = 0;
};

}  // namespace perf_shim
