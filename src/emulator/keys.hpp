#pragma once

#include <cstdint>
#include <set>
#include <vector>

namespace perf_shim::nic {

// The memory keys of all processes. As on hardware, a key is the lowest free index and an 8-bit
// variant, so a stale key is refused at first but names a new region 256 registrations later.
class Keys {
 public:
  std::uint32_t allocate() {
    if (free_slots_.empty()) {
      free_slots_.insert(static_cast<std::uint32_t>(variants_.size()));
      variants_.push_back(static_cast<std::uint8_t>(variants_.size()));
    }
    const std::uint32_t slot = free_slots_.extract(free_slots_.begin()).value();
    return (first_index + slot) << 8U | ++variants_[slot];
  }

  void release(std::uint32_t key) { free_slots_.insert((key >> 8U) - first_index); }

 private:
  static constexpr std::uint32_t first_index = 0x11;  // clear of the keys that libmlx5 reserves

  std::vector<std::uint8_t> variants_;  // the last one of each slot
  std::set<std::uint32_t> free_slots_;
};

}  // namespace perf_shim::nic
