// The firmware's answers to the two DEVX queries by which libmlx5 learns how data is placed.
#pragma once

#include "command.hpp"
#include "objects.hpp"

namespace perf_shim::nic {

// What only some devices offer. They change answers, not the way in which data moves.
struct Features {
  bool data_in_order = false;  // ibv_query_qp_data_in_order says yes
  bool ooo_dp = false;         // RC QPs may be made with MLX5DV_QP_CREATE_OOO_DP
};

void answer_capability_query(const Features& features, const Command& command);
void answer_qp_query(const Features& features, const Qp& qp, const Command& command);

}  // namespace perf_shim::nic
