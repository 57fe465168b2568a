// ibv_post_send and ibv_bind_mw. Each function here handles one case, and leaves the rest to the
// one above it, so that the commonest saves no registers.
#include <cerrno>

#include "perf_shim/interpose/device.hpp"

namespace perf_shim {
namespace {

// It counts first: once a request is posted, another thread may see it complete and free it.
int post_unmanaged(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad_wr) {
  BiasedLock::introduce_caller();
  if (auto* unmanaged = static_cast<UnmanagedQp*>(counted_of(qp))) {
    for (const ibv_send_wr* wr = first; wr != nullptr; wr = wr->next) {
      if (static_cast<unsigned>(wr->num_sge) > unmanaged->max_sges) break;
      unmanaged->count(direction_of(*wr), length_of(*wr));
    }
  }
  return device_of(qp->context)->provider().post_send(qp, first, bad_wr);
}

[[gnu::noinline]] int post_with_lock(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  Visitor::leave(this_visitor->call);
  QueuePair* pair = pair_of(qp);
  if (pair == nullptr) return post_unmanaged(qp, wr, bad_wr);
  // Soft-RoCE can fail with all of them queued, and then none is left to post again.
  ibv_send_wr* refused = wr;
  int error = 0;
  const auto post_the_rest = [&] {
    if (error != 0 && refused == nullptr) return SendQueue::Posted{error};
    const SendQueue::Posted posted = pair->queue.post(std::exchange(refused, nullptr), &refused);
    error = posted.error;
    return posted;
  };
  if (attended(*pair, post_with_retries(*pair, post_the_rest)) != 0) *bad_wr = refused;
  return error;
}

[[gnu::noinline, gnu::cold]] int take_back_refused(int error) {
  Visitor& visitor = *this_visitor;
  behind<QueuePair>(visitor.called<ibv_qp>())
      .queue.admission()
      .take_back(*static_cast<ibv_send_wr**>(visitor.argument));
  Visitor::leave(visitor.call);
  return error;
}

[[gnu::always_inline]] inline int pass_admitted(Visitor& visitor, const QueuePair& pair, ibv_qp* qp,
                                                ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  visitor.argument = bad_wr;
  const int error = pair.provider_post(qp, wr, bad_wr);
  if (error != 0) [[unlikely]]
    return take_back_refused(error);
  Visitor::leave(visitor.call);
  return error;
}

[[gnu::noinline]] int post_as_favourite(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  auto& pair = behind<QueuePair>(qp);
  Admission& admission = pair.queue.admission();
  if (!(wr->next == nullptr ? admission.admit_one(*wr) : admission.admit(wr)))
    return post_with_lock(qp, wr, bad_wr);
  return pass_admitted(*this_visitor, pair, qp, wr, bad_wr);
}

}  // namespace

int post_send_hook(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  Visitor& visitor = *this_visitor;
  if (!tag_of(qp).enter(qp, visitor, visitor.call) || wr == nullptr) [[unlikely]] {
    return post_with_lock(qp, wr, bad_wr);
  }
  auto& pair = behind<QueuePair>(qp);
  if (wr->next != nullptr) [[unlikely]]
    return post_as_favourite(qp, wr, bad_wr);
  Admission& admission = pair.queue.admission();
  if (!admission.admit_small(*wr, pair.meter) && !admission.admit_short(*wr, pair.meter))
      [[unlikely]] {
    return post_as_favourite(qp, wr, bad_wr);
  }
  return pass_admitted(visitor, pair, qp, wr, bad_wr);
}

int bind_mw_hook(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind) {
  auto bind_itself = [&] { return device_of(qp->context)->provider().bind_mw(qp, window, bind); };
  QueuePair* pair = pair_of(qp);
  if (pair == nullptr) return bind_itself();
  ibv_send_wr wr{.opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  const auto post = [&] { return pair->queue.post_together(&wr, 1, std::ref(bind_itself)); };
  const int error = attended(*pair, post_with_retries(*pair, post));
  return error == ENOSPC ? ENOMEM : error;
}

}  // namespace perf_shim
