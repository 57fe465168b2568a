// Much of verbs is header inlines that call through a pointer in a context, a QP or a CQ, so
// exporting their names would do nothing. These replace the pointers of objects that are tagged.
#pragma once

#include <infiniband/verbs.h>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/queue/completion_queue.hpp"
#include "perf_shim/queue/port.hpp"

namespace perf_shim {

class Device;

// A QP that we can never schedule. Its requests still count toward its tenant's class; a few may be
// missed if threads post at once.
struct UnmanagedQp : CountedQp {
  explicit UnmanagedQp(std::uint32_t sges)
      : CountedQp(Kind::unmanaged), max_sges(std::max(sges, 1U)) {}

  void count(Direction direction, std::uint64_t length) {
    Port* known = port.load(std::memory_order_acquire);
    if (known == nullptr) return;
    known->limits().note_traffic();
    meter.count_request(direction, length, 0);
    if (length < small_request_bytes) return;
    meter.totals.large_bytes[direction] += length;

    meter.totals.counters.count_unsplit(Unsplit::unmanaged, length);
  }

  const std::uint32_t max_sges;  // that the application asked for

  ibv_qp_ex provider{};  // its function pointers, if the QP has the ibv_wr_* calls
  Direction next_direction = Direction::outbound;  // of the request being built
};

// From the provider's objects, which the application keeps, to ours. Null where we have none.
inline Device* device_of(ibv_context* context) {
  return static_cast<Device*>(tag_of(context).object);
}

inline CompletionQueue* filter_of(ibv_cq* cq) {
  return cq != nullptr ? static_cast<CompletionQueue*>(tag_of(cq).object) : nullptr;
}

inline CountedQp* counted_of(ibv_qp* qp) { return static_cast<CountedQp*>(tag_of(qp).object); }

inline QueuePair* pair_of(ibv_qp* qp) {
  CountedQp* counted = counted_of(qp);
  return counted != nullptr && counted->is_managed() ? static_cast<QueuePair*>(counted) : nullptr;
}

// Around a call to the provider that may change a QP's state, and so its table.
int keeping_hooks(ibv_qp* qp, const auto& modify) {
  QueuePair* pair = pair_of(qp);
  return pair != nullptr && pair->builder ? pair->builder->change_state(std::cref(modify))
                                          : modify();
}

// For an object that is known to have one.
template <class Ours>
Ours& behind(auto* verbs_object) {
  return *static_cast<Ours*>(tag_of(verbs_object).object);
}

int post_send_hook(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr);
int bind_mw_hook(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind);
int poll_cq_hook(ibv_cq* cq, int capacity, ibv_wc* completions);
int req_notify_cq_hook(ibv_cq* cq, int solicited_only);

// ibv_wr_*, for a managed QP that has a Builder.
void hook_builders(ibv_qp_ex* qp, std::uint64_t operations);

// The same for an unmanaged QP: they only count.
void hook_setters(ibv_qp_ex* qp, UnmanagedQp& unmanaged);

// ibv_start_poll and its kin, for a managed CQ.
void hook_cursor(ibv_cq_ex* cq);

// A null pointer tells the inline that the provider lacks the verb.
template <class Function>
void replace_if_present(Function*& pointer, std::type_identity_t<Function*> hook) {
  if (pointer != nullptr) pointer = hook;
}

inline int attended(QueuePair& qp, const SendQueue::Posted& posted) {
  if (posted.needs_port) attend(qp);
  return posted.error;
}

// Repeats a post that lacked only slots which would have been free without us: those of our pieces,
// and those that this provider frees without a poll.
SendQueue::Posted post_with_retries(QueuePair& qp, auto post) {
  constexpr std::int64_t patience_ns = 20 * commit_horizon_ns;
  SendQueue::Posted posted = post();
  const bool is_full = posted.error == ENOMEM || posted.error == ENOSPC;
  if (!posted.is_crowded_out && !(is_full && qp.queue.shape().traits.frees_slots_on_ack))
    return posted;
  const CancellationDeferred cancellation_deferred;
  const auto has_verdict = [&] {
    qp.send_cq.reap();
    posted = post();
    return !posted.is_crowded_out;
  };
  wait_until(has_verdict, patience_ns);
  posted.needs_port = true;
  return posted;
}

}  // namespace perf_shim
