#include "perf_shim/backend/source_ports.hpp"

#include <atomic>

#include "perf_shim/backend/provider.hpp"

namespace perf_shim {

std::uint16_t next_source_port(std::uint64_t seed) {
  constexpr std::uint32_t first_port = 0xc001;
  constexpr std::uint32_t ports = 0x10000 - first_port;
  constinit static std::atomic<std::uint32_t> count{0};
  std::uint32_t unused = 0;
  count.compare_exchange_strong(unused, static_cast<std::uint32_t>(1 + seed % ports));
  return static_cast<std::uint16_t>(first_port + count++ % ports);
}

int move_to_next_source_port(ibv_qp* qp) {
  return real_mlx5dv().modify_qp_udp_sport(qp, next_source_port(0));
}

}  // namespace perf_shim
