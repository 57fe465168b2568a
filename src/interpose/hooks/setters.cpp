// The ibv_wr_* calls of an unmanaged QP. Each request has one setter, so they count there.
#include <cstring>

#include "perf_shim/interpose/hooks.hpp"

namespace perf_shim {
namespace {

const ibv_qp_ex& counted(ibv_qp_ex* qp, std::uint64_t bytes) {
  auto& unmanaged = behind<UnmanagedQp>(&qp->qp_base);
  unmanaged.count(std::exchange(unmanaged.next_direction, Direction::outbound), bytes);
  return unmanaged.provider;
}

template <class Entry>
std::uint64_t total_length(const Entry* entries, std::size_t count) {
  std::uint64_t bytes = 0;
  for (const Entry& entry : std::span(entries, count)) bytes += entry.length;
  return bytes;
}

}  // namespace

void hook_setters(ibv_qp_ex* qp, UnmanagedQp& unmanaged) {
  // An older provider's structure ends there.
  std::memcpy(&unmanaged.provider, qp, offsetof(ibv_qp_ex, wr_atomic_write));
  replace_if_present(qp->wr_rdma_read, [](ibv_qp_ex* self, auto... arguments) {
    auto& own = behind<UnmanagedQp>(&self->qp_base);
    own.next_direction = Direction::inbound;
    own.provider.wr_rdma_read(self, arguments...);
  });
  replace_if_present(qp->wr_set_sge, [](ibv_qp_ex* self, auto lkey, auto address, auto length) {
    counted(self, length).wr_set_sge(self, lkey, address, length);
  });
  replace_if_present(qp->wr_set_sge_list, [](ibv_qp_ex* self, auto count, auto sges) {
    counted(self, total_length(sges, count)).wr_set_sge_list(self, count, sges);
  });
  replace_if_present(qp->wr_set_inline_data, [](ibv_qp_ex* self, auto data, auto length) {
    counted(self, length).wr_set_inline_data(self, data, length);
  });
  replace_if_present(qp->wr_set_inline_data_list, [](ibv_qp_ex* self, auto count, auto buffers) {
    counted(self, total_length(buffers, count)).wr_set_inline_data_list(self, count, buffers);
  });
}

}  // namespace perf_shim
