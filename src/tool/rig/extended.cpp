// The classic structures, sent and received through the extended calls.
#include <cerrno>

#include "rig.hpp"

namespace rig {
namespace {

void build_operation(ibv_qp_ex* qp, const ibv_send_wr& wr) {
  const auto& [address, rkey] = wr.wr.rdma;
  const auto& atomic = wr.wr.atomic;
  switch (wr.opcode) {
    case IBV_WR_RDMA_WRITE: return ibv_wr_rdma_write(qp, rkey, address);
    case IBV_WR_RDMA_WRITE_WITH_IMM: return ibv_wr_rdma_write_imm(qp, rkey, address, wr.imm_data);
    case IBV_WR_RDMA_READ: return ibv_wr_rdma_read(qp, rkey, address);
    case IBV_WR_SEND: return ibv_wr_send(qp);
    case IBV_WR_SEND_WITH_IMM: return ibv_wr_send_imm(qp, wr.imm_data);
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return ibv_wr_atomic_fetch_add(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add);
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return ibv_wr_atomic_cmp_swp(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add,
                                   atomic.swap);
    default: require(false, "cannot build this operation");
  }
}

}  // namespace

ibv_qp_ex* build(ibv_qp* qp, const ibv_send_wr* chain) {
  ibv_qp_ex* extended = ibv_qp_to_qp_ex(qp);
  ibv_wr_start(extended);
  for (const ibv_send_wr* wr = chain; wr != nullptr; wr = wr->next) {
    extended->wr_id = wr->wr_id;
    extended->wr_flags = wr->send_flags;
    build_operation(extended, *wr);
    const ibv_sge* sges = wr->sg_list;
    if (wr->num_sge != 1) {
      ibv_wr_set_sge_list(extended, static_cast<std::size_t>(wr->num_sge), sges);
    } else if ((wr->send_flags & IBV_SEND_INLINE) != 0) {
      ibv_wr_set_inline_data(extended, reinterpret_cast<void*>(sges->addr), sges->length);
    } else {
      ibv_wr_set_sge(extended, sges->lkey, sges->addr, sges->length);
    }
  }
  return extended;
}

int poll_extended(ibv_cq* cq, int capacity, ibv_wc* completions) {
  auto* extended = reinterpret_cast<ibv_cq_ex*>(cq);
  ibv_poll_cq_attr attributes{};
  if (const int error = ibv_start_poll(extended, &attributes)) return error == ENOENT ? 0 : -1;
  int count = 0;
  do {
    ibv_wc& wc = completions[count++] = {.wr_id = extended->wr_id,
                                         .status = extended->status,
                                         .qp_num = ibv_wc_read_qp_num(extended)};
    if (wc.status != IBV_WC_SUCCESS) continue;
    wc.opcode = ibv_wc_read_opcode(extended);
    wc.byte_len = ibv_wc_read_byte_len(extended);
    wc.wc_flags = ibv_wc_read_wc_flags(extended);
    if ((wc.wc_flags & IBV_WC_WITH_IMM) != 0) wc.imm_data = ibv_wc_read_imm_data(extended);
  } while (count < capacity && ibv_next_poll(extended) == 0);
  ibv_end_poll(extended);
  return count;
}

}  // namespace rig
