// On RoCE v2, switches choose among equal paths by a hash that includes the UDP source port.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace perf_shim {

// Each of a process's first 16,383 is another. They begin at a point that the first `seed` decides.
std::uint16_t next_source_port(std::uint64_t seed);

// From which the kernel derives that port again. Never zero, which would leave the choice to it.
constexpr std::uint32_t flow_label_for(std::uint16_t source_port) { return source_port & 0x3fffU; }

// For a connected QP. Returns the verb's error.
int move_to_next_source_port(ibv_qp* qp);

}  // namespace perf_shim
