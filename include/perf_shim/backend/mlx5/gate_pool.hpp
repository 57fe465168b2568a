#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "perf_shim/backend/mlx5/create_flags.hpp"
#include "perf_shim/backend/mlx5/gate.hpp"
#include "perf_shim/base/lock.hpp"

namespace perf_shim::mlx5 {

// A gate serves one QP's ENABLEs at a time. On a shared one, an ENABLE that ran late could move the
// helper's index backwards.
class GatePool {
 public:
  std::atomic<bool> is_wanted{false};

  // Does its work once, and may throw then.
  void fill_if_wanted(ibv_pd* pd, std::uint32_t create_flags) {
    constexpr int gate_count = 4;
    if (!is_wanted || std::exchange(is_filled_, true)) return;
    for (int made = 0; made < gate_count; ++made) {
      auto gate = std::make_unique<Gate>(pd, create_flags | managed_send_flag);
      const std::lock_guard guard(lock_);
      free_.reserve(gate_count);
      free_.push_back(std::move(gate));
    }
  }

  std::unique_ptr<Gate> take() {
    const std::lock_guard guard(lock_);
    const auto usable = std::ranges::find_if(free_, [](auto& gate) { return gate->is_usable(); });
    if (usable == free_.end()) return nullptr;
    auto gate = std::move(*usable);
    free_.erase(usable);
    return gate;
  }

  void give_back(std::unique_ptr<Gate> gate) {
    gate->open();  // for ENABLEs that were flushed
    const std::lock_guard guard(lock_);
    free_.push_back(std::move(gate));
  }

 private:
  bool is_filled_ = false;
  Lock lock_;
  std::vector<std::unique_ptr<Gate>> free_;
};

}  // namespace perf_shim::mlx5
