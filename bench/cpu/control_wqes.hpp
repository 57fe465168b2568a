// The cost of the mlx5 back end's own WQEs, without the shim's bookkeeping.
#pragma once

#include <cstdint>

#include "meter.hpp"
#include "tool/rig/rig.hpp"

namespace bench {

void post_waits(const rig::Host& host, Meter& meter);
void post_beats(const rig::Host& host, Meter& meter, std::uint32_t ticks);

}  // namespace bench
