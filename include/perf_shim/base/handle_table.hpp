#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

namespace perf_shim {

// Maps a small, densely allocated number (a kernel handle, a descriptor) to an object. Readers
// take no lock; writers must exclude each other.
template <class T>
class HandleTable {
 public:
  static bool can_hold(std::uint32_t handle) { return handle < fan_out * fan_out; }

  [[nodiscard]] T* find(std::uint32_t handle) const {
    if (!can_hold(handle)) return nullptr;
    const Leaf* leaf = leaves_[handle / fan_out].load(std::memory_order_acquire);
    return leaf != nullptr ? (*leaf)[handle % fan_out].load(std::memory_order_acquire) : nullptr;
  }

  // Can throw only for a handle that was never set.
  void set(std::uint32_t handle, T* object) {
    if (!can_hold(handle)) throw std::runtime_error("the device has too many objects");
    std::atomic<Leaf*>& leaf = leaves_[handle / fan_out];
    if (leaf == nullptr) leaf = owned_.emplace_back(std::make_unique<Leaf>()).get();
    (*leaf)[handle % fan_out] = object;
  }

 private:
  static constexpr std::uint32_t fan_out = 2048;
  using Leaf = std::array<std::atomic<T*>, fan_out>;

  std::array<std::atomic<Leaf*>, fan_out> leaves_{};
  std::vector<std::unique_ptr<Leaf>> owned_;
};

}  // namespace perf_shim
