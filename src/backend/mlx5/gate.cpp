#include "perf_shim/backend/mlx5/gate.hpp"

#include <cstring>
#include <stdexcept>

#include "perf_shim/backend/provider.hpp"

namespace perf_shim::mlx5 {
namespace {

// One slot of a send queue.
struct alignas(MLX5_SEND_WQE_BB) Block {
  mlx5_wqe_ctrl_seg control;
};
static_assert(MLX5_OPCODE_NOP == 0);

// Orders stores as the device sees them, write-combined ones included.
void device_store_barrier() {
#if defined(__x86_64__)
  asm volatile("sfence" ::: "memory");
#elif defined(__aarch64__)
  asm volatile("dsb st" ::: "memory");
#else
  __sync_synchronize();
#endif
}

}  // namespace

// If the helper fails, every tick is flushed with a CQE.
Gate::Gate(ibv_pd* pd, std::uint32_t create_flags, std::uint32_t capacity_ticks, DoorbellPage page)
    : helper_(pd, create_flags, capacity_ticks, capacity_ticks, page) {
  mlx5dv_obj objects{.qp = {.in = helper_.qp(), .out = &layout_}};
  if (real_mlx5dv().init_obj(&objects, MLX5DV_OBJ_QP) != 0) {
    throw std::runtime_error("libmlx5 does not describe its QPs");
  }
}

mlx5_wqe_ctrl_seg& Gate::newest() const {
  return static_cast<Block*>(layout_.sq.buf)[(queued_ticks_ - 1U) & (layout_.sq.wqe_cnt - 1)]
      .control;
}

// Written by hand, because libmlx5 always rings the doorbell. Its barrier before the ENABLE's
// doorbell covers these stores too.
GateTicket Gate::close(std::uint32_t ticks) {
  const mlx5_wqe_ctrl_seg nop{.qpn_ds = nop_wqe(helper_.number()).control.qpn_ds};
  auto* const ring = static_cast<Block*>(layout_.sq.buf);
  const std::uint32_t mask = layout_.sq.wqe_cnt - 1;
  const std::uint32_t first = queued_ticks_;
  for (std::uint32_t index = first; index != first + ticks; ++index) {
    mlx5_wqe_ctrl_seg& control = ring[index & mask].control = nop;
    control.opmod_idx_opcode = htobe32((index & 0xffffU) << 8U);
  }
  queued_ticks_ = static_cast<std::uint16_t>(first + ticks);
  newest().fm_ce_se = signalled;
  return {.cq_number = helper_.cq().number(), .cqe_index = closings_++ & 0xffffffU};
}

ControlWqe Gate::enable_from(std::uint32_t poster) const {
  return enable_wqe(poster, helper_.number(), queued_ticks_, signalled | small_fence);
}

void Gate::open() {
  if (pending() == 0) return;
  device_store_barrier();
  std::atomic_ref(layout_.dbrec[MLX5_SND_DBR]).store(htobe32(queued_ticks_));
  std::uint64_t doorbell = 0;
  std::memcpy(&doorbell, &newest(), sizeof doorbell);
  device_store_barrier();
  *static_cast<volatile std::uint64_t*>(layout_.bf.reg) = doorbell;
  device_store_barrier();
}

std::uint32_t Gate::pending() {
  while (const auto entry = helper_.cq().pop()) {
    // A CQE too many: the helper has run stale NOPs.
    broken_ |= entry->failed || helper_.cq().popped() == closings_ + 1;
    finished_ticks_ = static_cast<std::uint16_t>(entry->wqe_index + 1);
  }
  return static_cast<std::uint16_t>(queued_ticks_ - finished_ticks_);
}

}  // namespace perf_shim::mlx5
