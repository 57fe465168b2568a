#include "perf_shim/backend/backend.hpp"

#include "perf_shim/log/warning.hpp"
#include "perf_shim/provider/library.hpp"

namespace perf_shim {

void Sender::post_accepted(Batch& batch, std::size_t begin, std::size_t end) {
  if (begin == end) return;
  for (std::size_t index = begin; index + 1 < end; ++index) {
    batch.wrs[index].next = &batch.wrs[index + 1];
  }
  batch.wrs[end - 1].next = nullptr;

  // It is too late to return an error. The QP fails instead, and flushes the refused request.
  const ibv_send_wr* replaced = nullptr;
  for (ibv_send_wr* wr = &batch.wrs[begin];;) {
    ibv_send_wr* refused = nullptr;
    if (post_now(wr, &refused) == 0 || refused == nullptr || refused == replaced) return;
    warn({"the provider refused a deferred request; its QP is now in the error state"});
    ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
    real_verbs().modify_qp(qp_, &failed, IBV_QP_STATE);
    *refused = {.wr_id = refused->wr_id, .next = refused->next, .opcode = IBV_WR_RDMA_WRITE};
    replaced = wr = refused;
  }
}

}  // namespace perf_shim
