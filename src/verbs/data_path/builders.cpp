// The ibv_wr_* calls of a managed QP.
#include <cstring>

#include "perf_shim/verbs/data_path.hpp"
#include "perf_shim/verbs/registry.hpp"

namespace perf_shim {
namespace {

[[gnu::always_inline]] inline QueuePair& pair_of(ibv_qp_ex* extended) {
  const ibv_qp* qp = &extended->qp_base;
  if (qp_shortcuts.holds(qp)) [[likely]]
    return qp_shortcuts.at(qp);
  return *registry.find(qp->context)->find(qp);
}

Builder& builder_of(ibv_qp_ex* qp) { return *pair_of(qp).builder; }

template <ibv_wr_opcode Opcode>
void add_rdma(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address) {
  builder_of(qp).add(Opcode).wr.rdma = {address, rkey};
}

void add_write_with_immediate(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address,
                              __be32 immediate) {
  ibv_send_wr& wr = builder_of(qp).add(IBV_WR_RDMA_WRITE_WITH_IMM);
  wr.wr.rdma = {address, rkey};
  wr.imm_data = immediate;
}

// The immediate and the key to invalidate share a field.
template <ibv_wr_opcode Opcode>
void add_with_word(ibv_qp_ex* qp, std::uint32_t word) {
  builder_of(qp).add(Opcode).invalidate_rkey = word;
}

void add_compare_and_swap(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address,
                          std::uint64_t compare, std::uint64_t swap) {
  builder_of(qp).add(IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, rkey};
}

void add_fetch_and_add(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address,
                       std::uint64_t addend) {
  builder_of(qp).add(IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, addend, 0, rkey};
}

void add_atomic_write(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address, const void* data) {
  auto& atomic = builder_of(qp).add(IBV_WR_ATOMIC_WRITE).wr.atomic = {address, 0, 0, rkey};
  std::memcpy(&atomic.swap, data, sizeof atomic.swap);
}

void add_bind(ibv_qp_ex* qp, ibv_mw* window, std::uint32_t rkey, const ibv_mw_bind_info* bind) {
  ibv_send_wr& wr = builder_of(qp).add(IBV_WR_BIND_MW);
  wr.bind_mw = {window, rkey, *bind};
  wr.invalidate_rkey = window->rkey;  // which the application may update before it completes
}

void set_sge(ibv_qp_ex* qp, std::uint32_t lkey, std::uint64_t address, std::uint32_t length) {
  builder_of(qp).set_sges(std::array{ibv_sge{address, length, lkey}});
}

void set_inline_data(ibv_qp_ex* qp, void* data, std::size_t length) {
  builder_of(qp).set_inline_data(std::array{ibv_data_buf{data, length}});
}

int complete_batch(ibv_qp_ex* qp) {
  QueuePair& pair = pair_of(qp);
  SendQueue::Posted posted = pair.builder->post();
  const ProviderTraits& traits = pair.queue.shape().traits;
  if (posted.error == traits.overfull_batch_error() && traits.frees_slots_on_ack) [[unlikely]] {
    // This provider would have freed slots without a poll.
    pair.send_cq.reap();
    posted = pair.builder->post();
  }
  pair.builder->finish();
  if (posted.needs_port) attend(pair);
  return posted.error;
}

}  // namespace

void hook_builders(ibv_qp_ex* qp, std::uint64_t operations) {
  qp->wr_start = [](ibv_qp_ex* self) { builder_of(self).start(); };
  qp->wr_abort = [](ibv_qp_ex* self) { builder_of(self).finish(); };
  qp->wr_complete = complete_batch;

  replace_if_present(qp->wr_rdma_write, add_rdma<IBV_WR_RDMA_WRITE>);
  replace_if_present(qp->wr_rdma_read, add_rdma<IBV_WR_RDMA_READ>);
  replace_if_present(qp->wr_rdma_write_imm, add_write_with_immediate);
  replace_if_present(qp->wr_send, [](ibv_qp_ex* self) { builder_of(self).add(IBV_WR_SEND); });
  replace_if_present(qp->wr_send_imm, add_with_word<IBV_WR_SEND_WITH_IMM>);
  replace_if_present(qp->wr_send_inv, add_with_word<IBV_WR_SEND_WITH_INV>);
  replace_if_present(qp->wr_local_inv, add_with_word<IBV_WR_LOCAL_INV>);
  replace_if_present(qp->wr_atomic_cmp_swp, add_compare_and_swap);
  replace_if_present(qp->wr_atomic_fetch_add, add_fetch_and_add);
  replace_if_present(qp->wr_bind_mw, add_bind);
  if ((operations & IBV_QP_EX_WITH_ATOMIC_WRITE) != 0) qp->wr_atomic_write = add_atomic_write;

  replace_if_present(qp->wr_set_sge, set_sge);
  replace_if_present(qp->wr_set_sge_list, [](ibv_qp_ex* self, auto count, auto sges) {
    builder_of(self).set_sges({sges, count});
  });
  replace_if_present(qp->wr_set_inline_data, set_inline_data);
  replace_if_present(qp->wr_set_inline_data_list, [](ibv_qp_ex* self, auto count, auto buffers) {
    builder_of(self).set_inline_data({buffers, count});
  });
}

}  // namespace perf_shim
