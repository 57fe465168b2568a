// ibv_wr_atomic_write, which came with rdma-core 44. The shim may be built with older headers than
// the job, so it has the ABI here.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

namespace perf_shim::atomic_write {

inline constexpr std::uint64_t operation = 1U << 12U;
inline constexpr auto opcode = static_cast<ibv_wr_opcode>(15);

using Call = void (*)(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address, const void* data);

// An older provider's structure ends there.
inline constexpr std::size_t call_offset = offsetof(ibv_qp_ex, wr_abort) + sizeof(Call);

// Only for a QP that was made with the operation.
inline Call& call_of(ibv_qp_ex* qp) {
  return *reinterpret_cast<Call*>(reinterpret_cast<char*>(qp) + call_offset);
}

}  // namespace perf_shim::atomic_write
