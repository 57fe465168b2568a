// The other calls that go through the context.
#include "perf_shim/interpose/device.hpp"
#include "perf_shim/interpose/hooks.hpp"

namespace perf_shim {
namespace {

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  CompletionQueue* filter = filter_of(cq);
  if (filter == nullptr)
    return device_of(cq->context)->provider().ops.req_notify_cq(cq, solicited_only);
  const CompletionQueue::Armed armed = filter->arm(solicited_only);
  if (armed.raises_event) Channel::behind(cq->channel)->raise_event(cq);
  return armed.error;
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attributes) {
  const CancellationDeferred cancellation_deferred;
  Device& device = *device_of(context);
  return device.create_extended_cq(attributes, nullptr, [&](ibv_cq_init_attr_ex* adjusted) {
    return device.provider().create_cq_ex(context, adjusted);
  });
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attributes) {
  const CancellationDeferred cancellation_deferred;
  Device& device = *device_of(context);
  const auto create = [&] { return device.provider().create_qp_ex(context, attributes); };
  return device.create_extended_qp(attributes, nullptr, create);
}

ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* attributes) {
  return device_of(context)->alloc_parent_domain(attributes);
}

}  // namespace

void hook_inline_verbs(ibv_context* context) {
  replace_if_present(context->ops.post_send, post_send_hook);
  replace_if_present(context->ops.bind_mw, bind_mw_hook);
  replace_if_present(context->ops.poll_cq, poll_cq_hook);
  replace_if_present(context->ops.req_notify_cq, req_notify_cq);
  verbs_context* extended = verbs_get_ctx(context);
  replace_if_present(extended->create_cq_ex, create_cq_ex);
  replace_if_present(extended->create_qp_ex, create_qp_ex);
  replace_if_present(extended->alloc_parent_domain, alloc_parent_domain);
}

}  // namespace perf_shim
