#include "perf_shim/backend/backend.hpp"

#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

// It is too late to return an error. The QP fails, and flushes a stand-in for the request.
[[gnu::noinline, gnu::cold]] void flush_instead(ibv_qp* qp, ibv_send_wr& refused) {
  warn({"the provider refused a deferred request; its QP is now in the error state"});
  ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
  real_verbs().modify_qp(qp, &failed, IBV_QP_STATE);
  refused = {.wr_id = refused.wr_id, .next = refused.next, .opcode = IBV_WR_RDMA_WRITE};
}

}  // namespace

int Sender::post_now(ibv_send_wr* wrs, ibv_send_wr** bad_wr) {
  if (!is_cancellable_) return post_send_(qp_, wrs, bad_wr);
  const CancellationDeferred cancellation_deferred;
  return post_send_(qp_, wrs, bad_wr);
}

void Sender::post_accepted(Batch& batch) {
  const std::size_t size = std::exchange(batch.size, 0);
  batch.sges_used = 0;
  if (size == 0) return;
  for (std::size_t index = 1; index < size; ++index) batch.wrs[index - 1].next = &batch.wrs[index];
  batch.wrs[size - 1].next = nullptr;
  post_accepted(batch.wrs.data());
}

void Sender::post_accepted(ibv_send_wr* wrs) {
  const ibv_send_wr* replaced = nullptr;
  for (ibv_send_wr* wr = wrs;;) {
    ibv_send_wr* refused = nullptr;
    if (post_now(wr, &refused) == 0 || refused == nullptr || refused == replaced) return;
    flush_instead(qp_, *refused);
    replaced = wr = refused;
  }
}

}  // namespace perf_shim
