#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

#include "perf_shim/queue/event_route.hpp"

namespace perf_shim {

// The entries that we added to a CQ, shared by the QPs that send on it. Every WR of ours takes
// one, signalled or not: if its QP fails, each is flushed with a completion of its own, and an
// overrun is fatal.
class Headroom {
 public:
  static constexpr int added_entries = 1024;
  // The rest covers the last piece of a failed request, which flushes after its slot was freed.
  static constexpr std::uint32_t capacity = 960;

  static bool can_add_to(int entries) {
    return entries > 0 && entries <= std::numeric_limits<int>::max() - added_entries;
  }

  explicit Headroom(EventRoute* route) : route_(route) {}

  bool take(std::uint32_t count) {
    if (lost_) return false;
    if (taken_.fetch_add(count) + count > capacity) {
      taken_ -= count;
      return false;
    }
    if (route_ != nullptr) route_->mediate();
    return true;
  }

  void give_back(std::uint32_t count) { taken_ -= count; }
  [[nodiscard]] bool is_unused() const { return taken_ == 0; }

  // The application has resized the CQ to where the device allows no more.
  void set_lost(bool lost) { lost_ = lost; }

 private:
  EventRoute* route_;
  std::atomic<std::uint32_t> taken_{0};
  std::atomic<bool> lost_{false};
};

}  // namespace perf_shim
