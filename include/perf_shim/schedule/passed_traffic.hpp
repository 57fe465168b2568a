#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "perf_shim/schedule/classifier.hpp"

namespace perf_shim {

// Counts the requests that go past the scheduler in one direction. Any thread may note one.
class PassedTraffic {
 public:
  void note(std::uint64_t bytes) {
    Count& count = bytes < small_request_bytes ? small_ : large_;
    count.requests.fetch_add(1, std::memory_order_relaxed);
    count.bytes.fetch_add(bytes, std::memory_order_relaxed);
    if (bytes > light_window_bytes) unsplit_bytes_.fetch_add(bytes, std::memory_order_relaxed);
  }

  std::uint64_t take_unsplit_bytes() { return unsplit_bytes_.exchange(0); }

  // What was noted since the last call, `elapsed_ns` ago.
  Traffic take(std::int64_t elapsed_ns) {
    Traffic traffic{.small_requests = small_.requests.exchange(0),
                    .small_bytes = small_.bytes.exchange(0),
                    .large_requests = large_.requests.exchange(0),
                    .large_bytes = large_.bytes.exchange(0)};
    // We see no completions, so we take one request, or a millisecond's worth, as outstanding.
    const auto milliseconds = static_cast<std::uint64_t>(elapsed_ns / 1_ms);
    traffic.peak_large_bytes =
        traffic.large_bytes /
        std::max<std::uint64_t>(std::min(traffic.large_requests, milliseconds), 1);
    return traffic;
  }

 private:
  struct Count {
    std::atomic<std::uint64_t> requests{0};
    std::atomic<std::uint64_t> bytes{0};
  };

  Count small_;
  Count large_;
  std::atomic<std::uint64_t> unsplit_bytes_{0};
};

}  // namespace perf_shim
