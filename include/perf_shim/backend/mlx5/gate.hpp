#pragma once

#include "perf_shim/backend/mlx5/raw_queue.hpp"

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
  Gate(ibv_pd* pd, std::uint32_t create_flags, std::uint32_t capacity_ticks = hand_over_ticks);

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

}  // namespace perf_shim::mlx5
