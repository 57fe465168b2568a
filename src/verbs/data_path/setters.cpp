// The ibv_wr_* calls of a QP that we pass through. Each request has one setter, so they count
// there.
#include "perf_shim/verbs/data_path.hpp"
#include "perf_shim/verbs/registry.hpp"

namespace perf_shim {
namespace {

PassedQp& passed_of(ibv_qp_ex* qp) {
  return *registry.find(qp->qp_base.context)->find_passed(&qp->qp_base);
}

PassedQp& counted(ibv_qp_ex* qp, std::uint64_t bytes) {
  PassedQp& passed = passed_of(qp);
  passed.count(std::exchange(passed.next_direction, Direction::outbound), bytes);
  return passed;
}

template <class Entry>
std::uint64_t total_length(const Entry* entries, std::size_t count) {
  std::uint64_t bytes = 0;
  for (const Entry& entry : std::span(entries, count)) bytes += entry.length;
  return bytes;
}

}  // namespace

void hook_setters(ibv_qp_ex* qp, PassedQp& passed) {
  passed.rdma_read = qp->wr_rdma_read;
  passed.set_sge = qp->wr_set_sge;
  passed.set_sge_list = qp->wr_set_sge_list;
  passed.set_inline_data = qp->wr_set_inline_data;
  passed.set_inline_data_list = qp->wr_set_inline_data_list;

  replace_if_present(qp->wr_rdma_read, [](ibv_qp_ex* self, auto... arguments) {
    PassedQp& own = passed_of(self);
    own.next_direction = Direction::inbound;
    own.rdma_read(self, arguments...);
  });
  replace_if_present(qp->wr_set_sge, [](ibv_qp_ex* self, auto lkey, auto address, auto length) {
    counted(self, length).set_sge(self, lkey, address, length);
  });
  replace_if_present(qp->wr_set_sge_list, [](ibv_qp_ex* self, auto count, auto sges) {
    counted(self, total_length(sges, count)).set_sge_list(self, count, sges);
  });
  replace_if_present(qp->wr_set_inline_data, [](ibv_qp_ex* self, auto data, auto length) {
    counted(self, length).set_inline_data(self, data, length);
  });
  replace_if_present(qp->wr_set_inline_data_list, [](ibv_qp_ex* self, auto count, auto buffers) {
    counted(self, total_length(buffers, count)).set_inline_data_list(self, count, buffers);
  });
}

}  // namespace perf_shim
