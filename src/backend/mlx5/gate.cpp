#include "perf_shim/backend/mlx5/gate.hpp"

#include <atomic>
#include <cstring>
#include <stdexcept>

#include "perf_shim/backend/mlx5/create_flags.hpp"
#include "perf_shim/provider/library.hpp"

namespace perf_shim::mlx5 {
namespace {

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

Gate::Gate(ibv_pd* pd, std::uint32_t create_flags) : helper_(pd, create_flags | managed_send_flag) {
  mlx5dv_obj objects{.qp = {.in = helper_.qp(), .out = &layout_}};
  if (real_mlx5dv().init_obj(&objects, MLX5DV_OBJ_QP) != 0) {
    throw std::runtime_error("libmlx5 does not describe its QPs");
  }
}

ControlWqe* Gate::slot(std::uint32_t index) const {
  const std::size_t offset = std::size_t{index % layout_.sq.wqe_cnt} * layout_.sq.stride;
  return reinterpret_cast<ControlWqe*>(static_cast<char*>(layout_.sq.buf) + offset);
}

// Written by hand, because libmlx5 always rings the doorbell.
GateTicket Gate::close() {
  ControlWqe nop = nop_wqe(helper_.number());
  nop.control.opmod_idx_opcode |= htobe32((closings_ & 0xffffU) << 8U);
  *slot(closings_) = nop;
  device_store_barrier();
  return {.cq_number = helper_.cq().number(), .cqe_index = closings_++ & 0xffffffU};
}

ControlWqe Gate::enable_from(std::uint32_t poster) const {
  return enable_wqe(poster, helper_.number(), closings_);
}

void Gate::open() {
  if (pending() == 0) return;
  std::atomic_ref(layout_.dbrec[MLX5_SND_DBR]).store(htobe32(closings_ & 0xffffU));
  std::uint64_t doorbell = 0;
  std::memcpy(&doorbell, slot(closings_ - 1), sizeof doorbell);
  device_store_barrier();
  *static_cast<volatile std::uint64_t*>(layout_.bf.reg) = doorbell;
  device_store_barrier();
}

std::uint32_t Gate::pending() {
  while (const auto entry = helper_.cq().pop()) broken_ |= entry->failed;
  return closings_ - helper_.cq().popped();
}

}  // namespace perf_shim::mlx5
