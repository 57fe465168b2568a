#pragma once

#include <algorithm>
#include <cstdint>

#include "perf_shim/base/units.hpp"

namespace perf_shim {

// How long a process is left alone once scheduling has proved to slow it. Each new try costs it a
// few bursts, so they thin out while they fail.
class Respite {
 public:
  bool holds(bool has_proved_slow, std::int64_t now_ns) {
    if (has_proved_slow && now_ns >= until_ns_) {
      const bool has_failed_again = now_ns < until_ns_ + length_ns_;
      length_ns_ = has_failed_again ? std::min(2 * length_ns_, longest_ns) : shortest_ns;
      until_ns_ = now_ns + length_ns_;
    }
    return now_ns < until_ns_;
  }

 private:
  static constexpr std::int64_t shortest_ns = 200_ms;
  static constexpr std::int64_t longest_ns = 10_s;

  std::int64_t length_ns_ = 0;
  std::int64_t until_ns_ = 0;
};

}  // namespace perf_shim
