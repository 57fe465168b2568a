#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "perf_shim/backend/mlx5/raw_queue.hpp"
#include "perf_shim/base/lock.hpp"

namespace perf_shim::mlx5 {

// What a parked QP waits for.
struct GateTicket {
  std::uint32_t cq_number;
  std::uint32_t cqe_index;

  bool operator==(const GateTicket&) const = default;
};

// What a QP waits on. Closing the gate queues NOPs, its ticks, on a helper QP without ringing its
// doorbell. A doorbell from the CPU runs them, or an ENABLE if the helper is managed, and the CQE
// of the last one satisfies the WAIT.
class Gate {
 public:
  static constexpr std::uint32_t hand_over_ticks = 15;
  // `capacity_ticks` may be queued at once.
  Gate(ibv_pd* pd, std::uint32_t create_flags, std::uint32_t capacity_ticks = hand_over_ticks,
       DoorbellPage page = {});

  GateTicket close(std::uint32_t ticks = 1);

  // For the QP `poster`; opens the gate as it was last closed.
  [[nodiscard]] ControlWqe enable_from(std::uint32_t poster) const;

  void open();

  [[nodiscard]] ibv_qp* helper() const { return helper_.qp(); }

  // Ticks that are not known to have run.
  std::uint32_t pending();
  bool is_usable() { return pending() == 0 && !broken_; }
  // As far as pending() has seen.
  [[nodiscard]] bool is_broken() const { return broken_; }

 private:
  [[nodiscard]] mlx5_wqe_ctrl_seg& newest() const;

  Loopback helper_;
  mlx5dv_qp layout_{};
  std::uint32_t closings_ = 0;
  std::uint16_t queued_ticks_ = 0;  // these two wrap as the device's counter does
  std::uint16_t finished_ticks_ = 0;
  bool broken_ = false;
};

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
