// What the firmware says of the device and of a QP.
#pragma once

#include "command.hpp"
#include "mailbox.hpp"
#include "objects.hpp"

namespace perf_shim::nic {

// What only some devices offer. Only the timing model moves data differently for them.
struct Features {
  bool data_in_order = false;  // ibv_query_qp_data_in_order says yes
  bool ooo_dp = false;         // RC QPs may be made with MLX5DV_QP_CREATE_OOO_DP
  bool bond = false;           // two links under the one port, and each QP on one of them
  bool four_levels = false;    // the firmware refuses a DEVX path with a higher service level
  bool movable_paths = false;  // the source port of a connected QP can be changed
  bool slow_link = false;      // it reports about what the emulator carries without that model
};

// Throws for any other query.
Mailbox capabilities(const Features& features, const Mailbox& query);
Mailbox context_of(const Features& features, const Qp& qp);
// The path in a command that connects a QP.
ib_uverbs_qp_dest destination_in(const Mailbox& command, bool is_on_ethernet);

}  // namespace perf_shim::nic
