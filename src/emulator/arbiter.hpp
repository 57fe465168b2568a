#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "perf_shim/base/units.hpp"

namespace perf_shim::nic {

// Whose turn it is, by QP number. A QP that cannot go on leaves the rotation until its time or its
// CQE comes, so that it costs the others nothing. A turn may find the QP gone, or without work.
class Arbiter {
 public:
  void make_ready(std::uint32_t qp) {
    if (ready_.insert(qp).second) rotation_.push_back(qp);
  }

  [[nodiscard]] std::size_t ready_count() const { return rotation_.size(); }

  std::uint32_t take_next() {
    const std::uint32_t qp = rotation_.front();
    rotation_.pop_front();
    ready_.erase(qp);
    return qp;
  }

  void wait_for_time(std::uint32_t qp, std::int64_t time_ns) { timers_.emplace(time_ns, qp); }

  // Readies those whose time has come, the earliest first. A retry may come late, so they are
  // rationed: however many QPs are stuck, they take a small part of the device's time.
  void note_time(std::int64_t now_ns, std::size_t most_qps) {
    constexpr std::int64_t ration_ns = 10_us;
    constexpr std::int64_t most_saved_ns = 1_ms;
    rationed_until_ns_ = std::max(rationed_until_ns_, now_ns - most_saved_ns);
    for (; most_qps > 0 && rationed_until_ns_ < now_ns; --most_qps) {
      if (timers_.empty() || timers_.begin()->first > now_ns) return;
      make_ready(timers_.extract(timers_.begin()).value().second);
      rationed_until_ns_ += ration_ns;
    }
  }

  void wait_for_cq(std::uint32_t qp, std::uint32_t cq) { waiters_[cq].insert(qp); }

  // It has a new CQE, or is gone.
  void note_cq(std::uint32_t cq) {
    if (const auto waiting = waiters_.extract(cq)) {
      for (const std::uint32_t qp : waiting.mapped()) make_ready(qp);
    }
  }

 private:
  std::deque<std::uint32_t> rotation_;
  std::unordered_set<std::uint32_t> ready_;
  std::set<std::pair<std::int64_t, std::uint32_t>> timers_;
  std::int64_t rationed_until_ns_ = 0;
  std::unordered_map<std::uint32_t, std::set<std::uint32_t>> waiters_;  // by CQ number
};

}  // namespace perf_shim::nic
