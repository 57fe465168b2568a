// The calls that go through the context: posts, polls, and the extended set-up calls.
#include <cerrno>

#include "perf_shim/verbs/data_path.hpp"
#include "perf_shim/verbs/registry.hpp"

namespace perf_shim {
namespace {

int post(QueuePair& qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  const SendQueue::Posted posted = qp.queue.post(wr, bad_wr);
  if (posted.needs_port) [[unlikely]]
    attend(qp);
  return posted.error;
}

// It counts first: once a request is posted, another thread may see it complete and free it.
int post_passed(const Device& device, ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad_wr) {
  if (const PassedQp* passed = device.find_passed(qp)) {
    for (const ibv_send_wr* wr = first; wr != nullptr; wr = wr->next) {
      if (static_cast<unsigned>(wr->num_sge) > passed->max_sges) break;
      passed->count(direction_of(*wr), length_of(*wr));
    }
  }
  return device.provider().ops.post_send(qp, first, bad_wr);
}

// For a managed QP.
[[gnu::noinline]] int post_send_in_general(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  QueuePair* pair = registry.find(qp->context)->find(qp);
  const int error = post(*pair, wr, bad_wr);
  if (error == ENOMEM && pair->queue.shape().traits.frees_slots_on_ack) [[unlikely]] {
    // This provider would have freed slots without a poll.
    pair->send_cq.reap();
    if (*bad_wr != nullptr) return post(*pair, std::exchange(*bad_wr, nullptr), bad_wr);
  }
  return error;
}

[[gnu::noinline]] int post_send_without_shortcut(ibv_qp* qp, ibv_send_wr* wr,
                                                 ibv_send_wr** bad_wr) {
  const Device& device = *registry.find(qp->context);
  QueuePair* pair = device.find(qp);
  if (pair == nullptr || wr == nullptr) return post_passed(device, qp, wr, bad_wr);
  return pair->queue.post_express<post_send_in_general>(qp, wr, bad_wr);
}

int post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  if (wr == nullptr || !qp_shortcuts.holds(qp)) return post_send_without_shortcut(qp, wr, bad_wr);
  return qp_shortcuts.at(qp).queue.post_express<post_send_in_general>(qp, wr, bad_wr);
}

int bind_mw(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind) {
  const Device& device = *registry.find(qp->context);
  QueuePair* pair = device.find(qp);
  if (pair == nullptr) return device.provider().ops.bind_mw(qp, window, bind);
  if (pair->queue.shape().traits.frees_slots_on_ack) pair->send_cq.reap();
  return pair->queue.bind_window(device.provider().ops.bind_mw, window, *bind);
}

[[gnu::noinline]] int poll_cq_in_general(ibv_cq* cq, int capacity, ibv_wc* completions) {
  const Device& device = *registry.find(cq->context);
  CompletionQueue* filter = device.find(cq);
  if (filter == nullptr) return device.provider().ops.poll_cq(cq, capacity, completions);
  return filter->poll(capacity, completions);
}

int poll_cq(ibv_cq* cq, int capacity, ibv_wc* completions) {
  if (!cq_shortcuts.holds(cq)) return poll_cq_in_general(cq, capacity, completions);
  return cq_shortcuts.at(cq).poll(capacity, completions);
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  const Device& device = *registry.find(cq->context);
  CompletionQueue* filter = device.find(cq);
  if (filter == nullptr) return device.provider().ops.req_notify_cq(cq, solicited_only);
  const CompletionQueue::Armed armed = filter->arm(solicited_only);
  if (armed.raises_event) device.find(cq->channel)->raise_event(cq);
  return armed.error;
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attributes) {
  const CancellationDeferred cancellation_deferred;
  Device& device = *registry.find(context);
  return device.create_extended_cq(attributes, nullptr, [&](ibv_cq_init_attr_ex* adjusted) {
    return device.provider().create_cq_ex(context, adjusted);
  });
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attributes) {
  const CancellationDeferred cancellation_deferred;
  Device& device = *registry.find(context);
  return device.create_extended_qp(
      attributes, nullptr, [&] { return device.provider().create_qp_ex(context, attributes); });
}

ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* attributes) {
  return registry.find(context)->alloc_parent_domain(attributes);
}

}  // namespace

void hook_inline_verbs(ibv_context* context) {
  replace_if_present(context->ops.post_send, post_send);
  replace_if_present(context->ops.bind_mw, bind_mw);
  replace_if_present(context->ops.poll_cq, poll_cq);
  replace_if_present(context->ops.req_notify_cq, req_notify_cq);
  verbs_context* extended = verbs_get_ctx(context);
  replace_if_present(extended->create_cq_ex, create_cq_ex);
  replace_if_present(extended->create_qp_ex, create_qp_ex);
  replace_if_present(extended->alloc_parent_domain, alloc_parent_domain);
}

}  // namespace perf_shim
