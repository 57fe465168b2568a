#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// A token bucket that may be overdrawn, because not every request can be cut.
class RateCap {
 public:
  // Posts are made for about this long at a time: a thread cannot be woken cheaply more often.
  static constexpr std::int64_t quantum_ns = 1_ms;
  // Unused allowance is kept this long, so that a thread that wakes late loses none.
  static constexpr std::int64_t burst_ns = 10_ms;

  RateCap() = default;
  explicit RateCap(std::int64_t kept_ns) : kept_ns_(static_cast<double>(kept_ns)) {}

  // Zero for none.
  void set(double bytes_per_ns) {
    bytes_per_ns_ = bytes_per_ns;
    if (!is_set()) balance_bytes_ = 0;
  }
  [[nodiscard]] bool is_set() const { return bytes_per_ns_ > 0; }

  // Negative while it is overdrawn.
  double balance_bytes(std::int64_t now_ns) {
    const auto elapsed_ns = static_cast<double>(now_ns - std::exchange(updated_ns_, now_ns));
    balance_bytes_ =
        std::min(balance_bytes_ + elapsed_ns * bytes_per_ns_, kept_ns_ * bytes_per_ns_);
    return balance_bytes_;
  }

  void charge(std::uint64_t bytes) {
    if (is_set()) balance_bytes_ -= static_cast<double>(bytes);
  }

  [[nodiscard]] std::uint64_t piece_bytes() const {
    return std::max(std::bit_floor(static_cast<std::uint64_t>(bytes_per_ns_ * quantum_ns)),
                    min_piece_bytes);
  }

 private:
  double kept_ns_ = burst_ns;
  double bytes_per_ns_ = 0;
  double balance_bytes_ = 0;
  std::int64_t updated_ns_ = 0;
};

}  // namespace perf_shim
