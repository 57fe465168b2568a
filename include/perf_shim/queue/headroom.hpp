#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <mutex>

#include "perf_shim/base/biased_lock.hpp"
#include "perf_shim/queue/event_route.hpp"
#include "perf_shim/queue/stopwatch.hpp"

namespace perf_shim {

// A CQ, as the QPs that are scheduled on it see it: the entries that the application does not count
// on. Every WR of ours takes one, signalled or not: if its QP fails, each is flushed with a
// completion of its own, and an overrun is fatal.
class Headroom {
 public:
  // Providers round up to a power of two, and this takes the CQ no further than the next, or a
  // page. A size that no provider takes stays as it is.
  static int entries_with_ours(int entries) {
    if (entries <= 0 || entries >= 1 << 29) return entries;
    const auto rounded = static_cast<int>(std::bit_ceil(static_cast<unsigned>(entries) + 1));
    return entries + std::min(2 * std::max(rounded, 32) - 1 - entries, 1023);
  }

  Headroom(BiasedLock& cq_lock, EventRoute* route)
      : stopwatch(route != nullptr), cq_lock_(cq_lock), route_(route) {}

  // Polls look for our completions while any QP is enlisted. Not under a QP's lock.
  void enlist() {
    const std::lock_guard guard(cq_lock_);
    cq_lock_.favour_nobody();
    ++scheduled_qps_;
  }
  void dismiss() { --scheduled_qps_; }
  [[nodiscard]] bool has_scheduled_qps() const { return scheduled_qps_ > 0; }

  // Returns how many it got. It leaves some for other QPs, but never more than half.
  std::uint32_t take(std::uint32_t most, std::uint32_t to_leave = 0) {
    const std::uint32_t whole = capacity_.load(std::memory_order_relaxed);
    const std::uint32_t capacity = whole - std::min(to_leave, whole / 2);
    std::uint32_t taken = taken_.load(std::memory_order_relaxed);
    std::uint32_t count = 0;
    do {
      count = std::min(most, capacity - std::min(taken, capacity));
    } while (!taken_.compare_exchange_weak(taken, taken + count));
    if (route_ != nullptr) route_->mediate();
    return count;
  }
  void give_back(std::uint32_t count) {
    if (count > 0) taken_ -= count;
  }
  [[nodiscard]] std::uint32_t capacity() const { return capacity_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_unused() const { return taken_ == 0; }

  // The rest covers the last piece of a failed request, which flushes after its slot was freed.
  void set_spare_entries(std::uint32_t entries) { capacity_ = entries - entries / 16; }

  Stopwatch stopwatch;

 private:
  BiasedLock& cq_lock_;
  EventRoute* route_;
  std::atomic<std::uint32_t> scheduled_qps_{0};
  std::atomic<std::uint32_t> taken_{0};
  std::atomic<std::uint32_t> capacity_{0};
};

}  // namespace perf_shim
