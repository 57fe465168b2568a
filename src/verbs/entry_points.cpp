#include "perf_shim/verbs/entry_points.hpp"

#include <cerrno>

#include "perf_shim/backend/mlx5/raw_queue.hpp"
#include "perf_shim/log/warning.hpp"
#include "perf_shim/verbs/data_path.hpp"
#include "perf_shim/verbs/registry.hpp"

namespace perf_shim::entry {
namespace {

// Calls the Device's method if we manage the context, and else the real verb.
template <class Method, class Verb, class... Arguments>
auto set_up(ibv_context* context, Method method, Verb verb, Arguments... arguments) {
  Device* device = registry.find(context);
  if (device == nullptr) return verb(arguments...);
  const CancellationDeferred cancellation_deferred;
  return (device->*method)(arguments...);
}

template <class Object>
auto* find_managed(Object* object) {
  const Device* device = registry.find(object->context);
  return device != nullptr ? device->find(object) : nullptr;
}

}  // namespace

ibv_context* open_device(ibv_device* device) {
  const CancellationDeferred cancellation_deferred;
  ibv_context* context = nullptr;
  try {
    Runtime& runtime = Runtime::instance();
    if (runtime.settings().mode == Mode::off) return real_verbs().open_device(device);
    context =
        runtime.backends().open_device(device, [&] { return real_verbs().open_device(device); });
    if (context == nullptr) return nullptr;
    registry.add(context, std::make_unique<Device>(context, runtime));
    hook_inline_verbs(context);
    return context;
  } catch (const std::exception& error) {
    warn({"the device ", device->name, " is not isolated: ", error.what()});
    return context != nullptr ? context : real_verbs().open_device(device);
  }
}

int close_device(ibv_context* context) {
  const CancellationDeferred cancellation_deferred;
  std::unique_ptr<Device> device = registry.remove(context);
  if (device) context->ops = device->provider().ops;
  [[maybe_unused]] const Device* parents =
      device && device->is_inherited() ? device.release() : nullptr;
  device.reset();
  return real_verbs().close_device(context);
}

int dealloc_pd(ibv_pd* pd) {
  return set_up(pd->context, &Device::dealloc_pd, real_verbs().dealloc_pd, pd);
}

int dereg_mr(ibv_mr* mr) {
  return set_up(mr->context, &Device::dereg_mr, real_verbs().dereg_mr, mr);
}

ibv_comp_channel* create_comp_channel(ibv_context* context) {
  return set_up(context, &Device::create_channel, real_verbs().create_comp_channel, context);
}

int destroy_comp_channel(ibv_comp_channel* channel) {
  return set_up(channel->context, &Device::destroy_channel, real_verbs().destroy_comp_channel,
                channel);
}

int get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  Channel* ours = find_managed(channel);
  if (ours == nullptr) return real_verbs().get_cq_event(channel, cq, cq_context);
  return ours->get_event(cq, cq_context);
}

ibv_cq* create_cq(ibv_context* context, int entries, void* cq_context, ibv_comp_channel* channel,
                  int vector) {
  return set_up(context, &Device::create_cq, real_verbs().create_cq, context, entries, cq_context,
                channel, vector);
}

int resize_cq(ibv_cq* cq, int entries) {
  CompletionQueue* filter = find_managed(cq);
  return filter != nullptr ? filter->resize(entries) : real_verbs().resize_cq(cq, entries);
}

int destroy_cq(ibv_cq* cq) {
  return set_up(cq->context, &Device::destroy_cq, real_verbs().destroy_cq, cq);
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  return set_up(pd->context, &Device::create_qp, real_verbs().create_qp, pd, attributes);
}

int modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  return set_up(qp->context, &Device::modify_qp, real_verbs().modify_qp, qp, attributes, mask);
}

int query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial) {
  const int error = real_verbs().query_qp(qp, attributes, mask, initial);
  if (const QueuePair* pair = error == 0 ? find_managed(qp) : nullptr) {
    const SendQueue::Shape& shape = pair->queue.shape();
    attributes->cap.max_send_wr = initial->cap.max_send_wr = shape.caps.max_send_wr;
    initial->sq_sig_all = static_cast<int>(shape.signal_all);
  }
  return error;
}

int destroy_qp(ibv_qp* qp) {
  return set_up(qp->context, &Device::destroy_qp, real_verbs().destroy_qp, qp);
}

// The mlx5 back end extends QPs that the application created as plain ones.
ibv_qp_ex* qp_to_qp_ex(ibv_qp* qp) {
  if (!mlx5::is_posting_raw() && find_managed(qp) != nullptr) return nullptr;
  return real_verbs().qp_to_qp_ex(qp);
}

ibv_cq_ex* mlx5_create_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes,
                          mlx5dv_cq_init_attr* vendor) {
  const CancellationDeferred cancellation_deferred;
  const auto create = [context, vendor](ibv_cq_init_attr_ex* adjusted) -> ibv_cq_ex* {
    if (real_mlx5dv().create_cq != nullptr)
      return real_mlx5dv().create_cq(context, adjusted, vendor);
    errno = EOPNOTSUPP;
    return nullptr;
  };
  Device* device = registry.find(context);
  return device != nullptr ? device->create_extended_cq(attributes, create) : create(attributes);
}

ibv_qp* mlx5_create_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes,
                       mlx5dv_qp_init_attr* vendor) {
  const CancellationDeferred cancellation_deferred;
  if (real_mlx5dv().create_qp == nullptr) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  ibv_qp* qp = real_mlx5dv().create_qp(context, attributes, vendor);
  Device* device = registry.find(context);
  return device != nullptr ? device->pass_through(qp, "it was made by mlx5dv_create_qp") : qp;
}

}  // namespace perf_shim::entry
