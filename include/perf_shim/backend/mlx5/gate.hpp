#pragma once

#include <array>

#include "perf_shim/backend/mlx5/raw_queue.hpp"

namespace perf_shim::mlx5 {

// What a parked QP waits for.
struct GateTicket {
  std::uint32_t cq_number;
  std::uint32_t cqe_index;
};

// What a paused QP waits on. Closing the gate queues NOPs on a managed helper QP without ringing
// its doorbell. An ENABLE, or a doorbell from the CPU, runs them, and the CQE of the last one
// satisfies the WAIT. A QP that sends the ENABLE itself has a timer, and each NOP is a tick.
class Gate {
 public:
  static constexpr std::uint32_t hand_over_ticks = 15;
  // `capacity_ticks` may be queued at once.
  Gate(ibv_pd* pd, std::uint32_t create_flags, std::uint32_t capacity_ticks = hand_over_ticks);

  GateTicket close(std::uint32_t ticks = 1);

  // For the QP `poster`; opens the gate as it was last closed.
  [[nodiscard]] ControlWqe enable_from(std::uint32_t poster,
                                       std::uint8_t flags = signalled | small_fence) const;

  // Closes the gate, and returns the WQEs that hold `poster` until the ticks have run.
  std::array<ControlWqe, 2> timer_for(std::uint32_t poster, std::uint32_t ticks,
                                      std::uint8_t fence);

  void open();
  // Opens it if the helper has failed. Never a sound one: the ENABLEs that are still to come would
  // move its index backwards.
  void open_if_broken(std::int64_t now_ns);

  [[nodiscard]] ibv_qp* helper() const { return helper_.qp(); }

  // Ticks that are not known to have run.
  std::uint32_t pending();
  std::uint32_t room() { return capacity_ticks_ - pending(); }
  bool is_usable() { return pending() == 0 && !broken_; }
  // As far as pending() has seen.
  [[nodiscard]] bool is_broken() const { return broken_; }

 private:
  [[nodiscard]] mlx5_wqe_ctrl_seg& newest() const;

  Loopback helper_;
  const std::uint32_t capacity_ticks_;
  mlx5dv_qp layout_{};
  std::uint32_t closings_ = 0;
  std::uint16_t queued_ticks_ = 0;  // these two wrap as the device's counter does
  std::uint16_t finished_ticks_ = 0;
  bool broken_ = false;
  std::int64_t next_check_ns_ = 0;
  std::uint32_t popped_at_check_ = 0;
};

}  // namespace perf_shim::mlx5
