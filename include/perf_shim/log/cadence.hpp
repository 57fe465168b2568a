#pragma once

#include <algorithm>
#include <cstdint>

#include "perf_shim/base/units.hpp"

namespace perf_shim {

// When to log running totals, so that a process that is killed has told of most of its life, and
// one that runs for weeks does not fill the log.
class Cadence {
 public:
  bool is_due(std::int64_t now_ns) {
    if (next_ns_ == 0) {
      first_ns_ = now_ns;
      next_ns_ = now_ns + first_wait_ns;
    }
    if (now_ns < next_ns_) return false;
    next_ns_ = now_ns + std::clamp((now_ns - first_ns_) / 4, 1_s, 60_s);
    return true;
  }

 private:
  static constexpr std::int64_t first_wait_ns = 200_ms;

  std::int64_t first_ns_ = 0;
  std::int64_t next_ns_ = 0;
};

}  // namespace perf_shim
