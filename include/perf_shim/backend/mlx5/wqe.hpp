// The WQEs that we write ourselves; docs/mlx5.md gives the layout.
#pragma once

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <cstdint>

namespace perf_shim::mlx5 {

struct ControlWqe {
  mlx5_wqe_ctrl_seg control;
  std::uint64_t reserved;
  __be32 index;
  __be32 object_number;
};
static_assert(sizeof(ControlWqe) == 32);

inline constexpr std::uint8_t signalled = MLX5_WQE_CTRL_CQ_UPDATE;
// Owed to the WQE after a memory window operation. libmlx5 forgets it when that WQE is raw.
inline constexpr std::uint8_t small_fence = MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE;
// "The CQE before the first": always there, so the WAIT only gives the QP's turn away.
inline constexpr std::uint32_t already_arrived = 0xffffffff;

inline ControlWqe control_wqe(std::uint8_t opcode, std::uint32_t qp_number, std::uint32_t segments,
                              std::uint8_t flags) {
  ControlWqe wqe{};
  wqe.control.opmod_idx_opcode = htobe32(opcode);
  wqe.control.qpn_ds = htobe32(qp_number << 8U | segments);
  wqe.control.fm_ce_se = flags;
  return wqe;
}

inline ControlWqe nop_wqe(std::uint32_t qp_number, std::uint8_t flags = signalled) {
  return control_wqe(MLX5_OPCODE_NOP, qp_number, 1, flags);
}

// Holds the QP until the CQ has received its CQE number `cqe_index`, counting from zero.
inline ControlWqe wait_wqe(std::uint32_t qp_number, std::uint32_t cq_number,
                           std::uint32_t cqe_index, std::uint8_t flags) {
  ControlWqe wqe = control_wqe(0x0f, qp_number, 2, flags);
  wqe.index = htobe32(cqe_index);
  wqe.object_number = htobe32(cq_number);
  return wqe;
}

// Lets the managed QP `target` run until it has executed `wqe_count` WQEs in all.
inline ControlWqe enable_wqe(std::uint32_t qp_number, std::uint32_t target, std::uint32_t wqe_count,
                             std::uint8_t flags) {
  ControlWqe wqe = control_wqe(0x17, qp_number, 2, flags);
  wqe.index = htobe32(wqe_count & 0xffffU);
  wqe.object_number = htobe32(target);
  return wqe;
}

}  // namespace perf_shim::mlx5
