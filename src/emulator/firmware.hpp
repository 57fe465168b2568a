// The firmware's answers to the two DEVX queries by which libmlx5 learns of placement and bonds.
#pragma once

#include "command.hpp"
#include "objects.hpp"

namespace perf_shim::nic {

// What only some devices offer. Only the timing model moves data differently for them.
struct Features {
  bool data_in_order = false;  // ibv_query_qp_data_in_order says yes
  bool ooo_dp = false;         // RC QPs may be made with MLX5DV_QP_CREATE_OOO_DP
  bool bond = false;           // two links under the one port, and each QP on one of them
  bool slow_link = false;      // it reports about what the emulator carries without that model
};

void answer_capability_query(const Features& features, const Command& command);
void answer_qp_query(const Features& features, const Qp& qp, const Command& command);

}  // namespace perf_shim::nic
