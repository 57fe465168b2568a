#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>

namespace perf_shim {

// The depth of a send queue, as the application knows it. A completion frees the slots up to the
// oldest signalled request, so no wr_id is needed to follow it. One thread takes slots, under the
// QP's lock, while another frees them, under the CQ's. Positions count requests, and wrap.
class Slots {
 public:
  struct Mark {
    std::uint32_t position;
    std::uint32_t large_kib;  // posted up to here; wraps
  };

  explicit Slots(std::uint32_t depth)
      : depth_(depth),
        mask_(std::bit_ceil(depth) - 1),
        marks_(std::make_unique_for_overwrite<Mark[]>(mask_ + 1)) {}

  [[gnu::always_inline]] void take(bool is_signalled, std::uint32_t large_kib = 0) {
    const std::uint32_t position = posted() + 1;
    posted_.store(position, std::memory_order_relaxed);
    large_kib_ += large_kib;
    if (!is_signalled) return;
    const std::uint32_t end = marks_end_.load(std::memory_order_relaxed);
    marks_[end & mask_] = {position, large_kib_};
    marks_end_.store(end + 1, std::memory_order_release);
  }

  // Several are taken in a copy, which counts once it is committed.
  struct Tail {
    Mark posted;
    std::uint32_t marks_end;
  };
  [[nodiscard]] Tail tail() const {
    return {{posted_.load(std::memory_order_relaxed), large_kib_},
            marks_end_.load(std::memory_order_relaxed)};
  }
  void mark(Tail& tail) { marks_[tail.marks_end++ & mask_] = tail.posted; }
  void commit(const Tail& tail) {
    large_kib_ = tail.posted.large_kib;
    posted_.store(tail.posted.position, std::memory_order_relaxed);
    marks_end_.store(tail.marks_end, std::memory_order_release);
  }

  [[nodiscard]] std::uint32_t depth() const { return depth_; }
  [[nodiscard]] std::uint32_t posted() const { return posted_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::uint32_t freed() const { return freed_.load(std::memory_order_acquire); }
  [[nodiscard]] std::uint32_t outstanding() const { return ahead(posted(), freed()); }
  [[nodiscard]] std::uint32_t room() const { return depth_ - outstanding(); }
  [[nodiscard]] std::uint64_t outstanding_large_bytes() const {
    return std::uint64_t{ahead(large_kib_, freed_kib_.load(std::memory_order_relaxed))} << 10U;
  }
  [[nodiscard]] bool has_failed() const { return has_failed_.load(std::memory_order_relaxed); }

  void free_to_next_mark() {
    if (ahead(marks_end_.load(std::memory_order_acquire), marks_begin_) == 0) return;
    const Mark mark = marks_[marks_begin_++ & mask_];
    freed_kib_.store(mark.large_kib, std::memory_order_relaxed);
    freed_.store(mark.position, std::memory_order_release);
  }
  // For a completion of ours, where the provider frees slots unasked.
  void free_to(std::uint32_t position) {
    if (ahead(position, freed()) > 0) freed_.store(position, std::memory_order_release);
  }
  // An error does not say how many it stands for, so from here on the provider's limit decides.
  void fail() {
    has_failed_.store(true, std::memory_order_relaxed);
    marks_begin_ = marks_end_.load(std::memory_order_acquire);
    freed_.store(posted(), std::memory_order_release);
  }
  // Needs both locks.
  void clear() {
    fail();
    freed_kib_ = large_kib_;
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
  std::atomic<std::uint32_t> posted_{0};
  std::uint32_t large_kib_ = 0;
  std::atomic<std::uint32_t> marks_end_{0};

  std::uint32_t marks_begin_ = 0;
  std::atomic<std::uint32_t> freed_{0};
  std::atomic<std::uint32_t> freed_kib_{0};
  std::atomic<bool> has_failed_{false};
};

}  // namespace perf_shim
