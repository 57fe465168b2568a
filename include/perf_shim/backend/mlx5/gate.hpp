#pragma once

#include "perf_shim/backend/backend.hpp"
#include "perf_shim/backend/mlx5/raw_queue.hpp"

namespace perf_shim::mlx5 {

// What a paused QP waits on. Closing the gate queues a NOP on a managed helper QP without ringing
// its doorbell. An ENABLE from another QP, or a doorbell from the CPU, runs the NOP, and its CQE
// satisfies the WAIT.
class Gate {
 public:
  Gate(ibv_pd* pd, std::uint32_t create_flags);

  GateTicket close();

  // For the QP `poster`; opens the gate as it was last closed.
  [[nodiscard]] ControlWqe enable_from(std::uint32_t poster) const;

  void open();

  // Closings whose CQE has not arrived.
  std::uint32_t pending();
  bool is_usable() { return pending() == 0 && !broken_; }

 private:
  [[nodiscard]] ControlWqe* slot(std::uint32_t index) const;

  Loopback helper_;
  mlx5dv_qp layout_{};
  std::uint32_t closings_ = 0;
  bool broken_ = false;
};

}  // namespace perf_shim::mlx5
