#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <new>
#include <utility>
#include <vector>

namespace perf_shim {

// A FIFO that grows on demand and shrinks only when told to, so that a steady load allocates
// nothing. Slots are reused as they are, which lets an element keep its own buffers. Each element
// has a position that counts up, wraps at 2^32 and survives growth.
template <class T>
class Ring {
 public:
  [[nodiscard]] std::uint32_t size() const { return end_ - begin_; }
  [[nodiscard]] bool empty() const { return begin_ == end_; }
  [[nodiscard]] std::uint32_t begin_position() const { return begin_; }
  [[nodiscard]] std::uint32_t end_position() const { return end_; }
  [[nodiscard]] bool holds(std::uint32_t position) const { return position - begin_ < size(); }

  T& at(std::uint32_t position) { return slots_[position & mask_]; }
  T& front() { return at(begin_); }
  T& back() { return at(end_ - 1); }
  // The slot that push_back() will give, to be filled first where that can fail.
  T& next() { return at(end_); }

  [[nodiscard]] std::uint32_t capacity() const { return mask_ + 1; }

  // Makes room for `count` more elements. False if memory has run out.
  [[nodiscard]] bool reserve(std::uint32_t count) {
    return size() + count <= capacity() || grow(size() + count);
  }

  // Needs reserved room. The slot still holds whatever was there last.
  T& push_back() { return at(end_++); }
  void pop_front() { ++begin_; }
  void clear() { begin_ = end_; }

  // Frees the slots of an empty ring, if it has more than `kept` of them.
  void trim(std::uint32_t kept) {
    if (!empty() || capacity() <= kept) return;
    slots_ = std::vector<T>();
    mask_ = ~0U;
  }

  // The predicate may change the elements that it keeps. Their positions change.
  template <class Predicate>
  void erase_if(Predicate should_erase) {
    std::uint32_t kept_end = begin_;
    for (std::uint32_t position = begin_; position != end_; ++position) {
      if (!should_erase(at(position))) at(kept_end++) = at(position);
    }
    end_ = kept_end;
  }

 private:
  [[gnu::noinline]] bool grow(std::uint32_t needed) try {
    const std::uint32_t capacity = std::bit_ceil(std::max(needed, 4U));
    std::vector<T> slots(capacity);
    for (std::uint32_t position = begin_; position != end_; ++position) {
      slots[position & (capacity - 1)] = std::move(at(position));
    }
    slots_ = std::move(slots);
    mask_ = capacity - 1;
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  std::vector<T> slots_;
  std::uint32_t mask_ = ~0U;
  std::uint32_t begin_ = 0;
  std::uint32_t end_ = 0;
};

}  // namespace perf_shim
