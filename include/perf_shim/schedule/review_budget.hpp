#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "perf_shim/base/units.hpp"

namespace perf_shim {

// Bounds what coordination costs a process, however many neighbours it has and however often they
// change. Once it is spent, the process reviews its port only on the heartbeat. The unit is the
// reading of one record, so the bound does not depend on the machine's load.
class ReviewBudget {
 public:
  void spend(int records, std::int64_t now_ns) {
    const auto elapsed_ns = static_cast<double>(now_ns - std::exchange(updated_ns_, now_ns));
    balance_ = std::min(balance_ + elapsed_ns * records_per_second / 1_s, burst);
    balance_ = std::max(balance_ - records - review_overhead, -records_per_second);
  }

  [[nodiscard]] bool is_spent() const { return balance_ <= 0; }

 private:
  static constexpr double records_per_second = 500;
  static constexpr double burst = 4000;
  static constexpr double review_overhead = 8;

  double balance_ = burst;
  std::int64_t updated_ns_ = 0;
};

}  // namespace perf_shim
