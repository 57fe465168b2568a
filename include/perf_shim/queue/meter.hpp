#pragma once

#include <algorithm>
#include <cstdint>

#include "perf_shim/queue/counters.hpp"
#include "perf_shim/schedule/classifier.hpp"

namespace perf_shim {

// What one QP has sent. Whoever posts only adds, with plain instructions; the port reads without a
// lock, and works out the difference. A torn reading moves a request into the next interval.
class Meter {
 public:
  // One addition counts both a small READ, in the high bits, and its bytes.
  static constexpr std::uint64_t one_read = std::uint64_t{1} << 37U;

  struct Totals {
    std::uint64_t small_bytes = 0;  // both ways
    std::uint64_t small_reads = 0;
    PerDirection<std::uint64_t> large_requests;
    PerDirection<std::uint64_t> large_bytes;  // as they reach the provider
    Counters counters;
  };

  [[gnu::always_inline]] void count_small(bool is_read, std::uint64_t length) {
    if (is_read) [[unlikely]]
      totals.small_reads += one_read + length;
    ++totals.counters.requests;
    totals.small_bytes += length;
  }

  void count_request(Direction direction, std::uint64_t length, std::uint32_t earlier_in_flight) {
    if (length < small_request_bytes) return count_small(direction == Direction::inbound, length);
    count_small(false, 0);
    ++totals.large_requests[direction];
    std::uint64_t& peak_bytes = peak_large_bytes_[direction];
    peak_bytes = std::max(peak_bytes, (earlier_in_flight + std::uint64_t{1}) * length);
  }

  // Adds what happened since the last call.
  void harvest(PerDirection<Traffic>& traffic, Counters& counters);
  [[nodiscard]] bool has_news() const;

  Totals totals;

 private:
  PerDirection<std::uint64_t> peak_large_bytes_;
  Totals harvested_;
};

// For a QP whose completions we do not see: one request is outstanding, or a millisecond's worth.
inline void estimate_outstanding(Traffic& traffic, std::int64_t interval_ns) {
  const auto milliseconds = static_cast<std::uint64_t>(interval_ns / 1_ms);
  traffic.peak_large_bytes =
      traffic.large_bytes / std::max(std::min(traffic.large_requests, milliseconds), 1UL);
}

}  // namespace perf_shim
