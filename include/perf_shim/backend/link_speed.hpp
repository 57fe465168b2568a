#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <bit>
#include <cstddef>

namespace perf_shim {

// As the port reports it; zero if it does not. Width and speed are each given as one bit.
inline double link_gbps(const ibv_port_attr& port) {
  constexpr std::array<double, 9> lanes{1, 4, 8, 12, 2};
  constexpr std::array<double, 9> lane_gbps{2.5, 5, 10, 10, 14, 25, 50, 100};
  return lanes[static_cast<std::size_t>(std::countr_zero(port.active_width))] *
         lane_gbps[static_cast<std::size_t>(std::countr_zero(port.active_speed))];
}

}  // namespace perf_shim
