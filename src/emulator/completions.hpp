// Writes CQEs and raises events.
#pragma once

#include <infiniband/mlx5dv.h>

#include "objects.hpp"

namespace perf_shim::nic {

// libmlx5's first arming writes zero, which must not look like an untouched record.
inline constexpr std::uint32_t never_armed = 0xffffffff;

// `kind` is one of MLX5_CQE_REQ and its kin. Returns false if the CQ is overrun, which is final.
bool push_cqe(Cq& cq, mlx5_cqe64 cqe, std::uint8_t kind, bool solicited);

// Raises an event if the CQ, which has a channel, is owed one.
void note_arm_record(Cq& cq, std::uint32_t record);

}  // namespace perf_shim::nic
