#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>

#include "perf_shim/base/lock.hpp"

namespace perf_shim {

// The depth of a send queue, as the application knows it. A completion frees the slots up to the
// oldest signalled request, so no wr_id is needed to follow it. One thread takes slots, under the
// QP's lock, while another frees them, under the CQ's. Positions count requests, and wrap.
class Slots {
 public:
  // A position, with the KiB of the large requests up to it in the high half.
  using Mark = std::uint64_t;
  static Mark step_of(std::uint64_t length) { return 1 + (length >> 10U << 32U); }
  static std::uint64_t large_bytes_of(Mark mark) { return mark >> 32U << 10U; }

  explicit Slots(std::uint32_t depth)
      : depth_(depth),
        mask_(std::bit_ceil(depth) - 1),
        marks_(std::make_unique_for_overwrite<Mark[]>(mask_ + 1)) {}

  // Slots are taken in a copy, which counts once it is committed.
  struct Tail {
    Mark posted;
    std::uint32_t marks_end;
  };
  [[nodiscard]] Tail tail() const { return {glance(posted_), glance(marks_end_)}; }
  [[nodiscard]] std::uint32_t outstanding(const Tail& tail) const {
    return static_cast<std::uint32_t>(tail.posted - glance(freed_));
  }
  void mark(Tail& tail) { marks_[tail.marks_end++ & mask_] = tail.posted; }
  void commit(const Tail& tail) {
    posted_.store(tail.posted, std::memory_order_relaxed);
    marks_end_.store(tail.marks_end, std::memory_order_release);
  }
  [[gnu::always_inline]] void take(Mark posted, bool is_signalled) {
    posted_.store(posted, std::memory_order_relaxed);
    if (!is_signalled) [[unlikely]]
      return;
    const std::uint32_t end = glance(marks_end_);
    marks_[end & mask_] = posted;
    marks_end_.store(end + 1, std::memory_order_release);
  }

  [[nodiscard]] std::uint32_t depth() const { return depth_; }
  [[nodiscard]] std::uint32_t posted() const { return static_cast<std::uint32_t>(glance(posted_)); }
  [[nodiscard]] std::uint32_t freed() const { return static_cast<std::uint32_t>(freed_.load()); }
  [[nodiscard]] std::uint32_t outstanding() const { return ahead(posted(), freed()); }
  [[nodiscard]] std::uint32_t room() const { return depth_ - outstanding(); }
  [[nodiscard]] Mark outstanding_with(Mark posted) const { return posted - glance(freed_); }
  [[nodiscard]] std::uint64_t outstanding_large_bytes() const {
    return large_bytes_of(outstanding_with(glance(posted_)));
  }
  // The oldest signalled request and those behind it. Unsignalled ones before it may be long done.
  // Any thread may ask, and may get an answer that is out of date.
  [[nodiscard, gnu::no_sanitize_thread]] std::uint32_t in_flight() const {
    const std::uint32_t begin = glance(marks_begin_);
    if (begin == glance(marks_end_)) return 0;
    return ahead(posted() + 1, static_cast<std::uint32_t>(marks_[begin & mask_]));
  }
  [[nodiscard]] bool has_failed() const { return has_failed_.load(std::memory_order_relaxed); }

  void free_to_next_mark() {
    const std::uint32_t begin = glance(marks_begin_);
    if (static_cast<std::int32_t>(begin - marks_end_.load(std::memory_order_acquire)) >= 0) return;
    marks_begin_.store(begin + 1, std::memory_order_relaxed);
    freed_.store(marks_[begin & mask_], std::memory_order_release);
  }
  // For a completion of ours, where the provider frees slots unasked.
  void free_to(std::uint32_t position) { freed_ += ahead(position, freed()); }
  // An error does not say how many it stands for, so from here on the provider's limit decides.
  void fail() {
    has_failed_.store(true, std::memory_order_relaxed);
    marks_begin_ = marks_end_.load(std::memory_order_acquire);
    freed_ = posted_.load();
  }
  // Needs both locks.
  void clear() {
    fail();
    has_failed_ = false;
  }

  // How far `front` is past `back`, if at all.
  static std::uint32_t ahead(std::uint32_t front, std::uint32_t back) {
    return static_cast<std::uint32_t>(std::max(static_cast<std::int32_t>(front - back), 0));
  }

 private:
  const std::uint32_t depth_;
  const std::uint32_t mask_;
  std::unique_ptr<Mark[]> marks_;
  std::atomic<Mark> posted_{0};
  std::atomic<std::uint32_t> marks_end_{0};
  std::atomic<std::uint32_t> marks_begin_{0};
  std::atomic<Mark> freed_{0};
  std::atomic<bool> has_failed_{false};
};

}  // namespace perf_shim
