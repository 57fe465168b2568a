#pragma once

#include <algorithm>
#include <cstdint>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// What a link can carry: its reported speed, until a growing window has shown that it carries less.
// Idle time never lowers it.
class Capacity {
 public:
  void steer(const LinkRates& rates) {
    rates_ = rates;
    // The board's rates are noisy, and their highest would be more than anyone can get.
    if (is_corrected()) shown_bytes_per_ns_ = std::max(shown_bytes_per_ns_, 0.9 * rates.all);
  }

  // The process gets no more than this, as it took `search_ns` to find out.
  void correct(double own_bytes_per_ns, std::int64_t search_ns, std::int64_t now_ns) {
    shown_bytes_per_ns_ = std::max(own_bytes_per_ns + rates_.neighbours, rates_.all);
    shown_until_ns_ = now_ns + searches_between_tries * search_ns;
  }

  void note_rate(double own_bytes_per_ns, std::int64_t now_ns) {
    if (now_ns >= shown_until_ns_ || own_bytes_per_ns > 1.25 * shown_bytes_per_ns_)
      shown_bytes_per_ns_ = 0;
  }

  [[nodiscard]] bool is_corrected() const { return shown_bytes_per_ns_ > 0; }
  [[nodiscard]] double bytes_per_ns() const {
    return is_corrected() ? std::min(shown_bytes_per_ns_, rates_.reported) : rates_.reported;
  }

 private:
  // Trying the reported speed again costs victims a search, which is then outside their p99.
  static constexpr std::int64_t searches_between_tries = 200;

  LinkRates rates_;
  double shown_bytes_per_ns_ = 0;
  std::int64_t shown_until_ns_ = 0;
};

}  // namespace perf_shim
