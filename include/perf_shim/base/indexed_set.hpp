#pragma once

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace perf_shim {

// Where an element is in one IndexedSet.
struct SetIndex {
  static constexpr std::uint32_t absent = ~0U;
  std::uint32_t value = absent;
};

// A set of objects that know their place in it, so that joining and leaving take constant time.
// Only reserve() allocates.
template <class T, SetIndex T::*Index>
class IndexedSet {
 public:
  void reserve(std::size_t count) { elements_.reserve(std::bit_ceil(count)); }

  void include(T& element, bool is_member) {
    std::uint32_t& index = (element.*Index).value;
    if (is_member == (index != SetIndex::absent)) return;
    if (is_member) {
      index = static_cast<std::uint32_t>(elements_.size());
      elements_.push_back(&element);
      return;
    }
    (elements_.back()->*Index).value = index;
    elements_[std::exchange(index, SetIndex::absent)] = elements_.back();
    elements_.pop_back();
  }

  // `visit` may take its own element out.
  void for_each(auto visit) const {
    for (std::size_t left = elements_.size(); left > 0; --left) visit(*elements_[left - 1]);
  }

  [[nodiscard]] T& back() const { return *elements_.back(); }
  [[nodiscard]] std::size_t size() const { return elements_.size(); }

 private:
  std::vector<T*> elements_;
};

}  // namespace perf_shim
