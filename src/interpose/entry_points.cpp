#include "perf_shim/interpose/entry_points.hpp"

#include "perf_shim/backend/mlx5/raw_queue.hpp"
#include "perf_shim/interpose/device.hpp"
#include "perf_shim/interpose/hooks.hpp"
#include "perf_shim/interpose/imports.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::entry {
namespace {

// Calls the Device's method if we manage the context, and else the real verb.
template <class Method, class Verb, class... Arguments>
auto set_up(ibv_context* context, Method method, Verb verb, Arguments... arguments) {
  Device* device = device_of(context);
  if (device == nullptr) return verb(arguments...);
  const CancellationDeferred cancellation_deferred;
  return (device->*method)(arguments...);
}

void release_work_using(const ibv_mr* mr) {
  const CancellationDeferred cancellation_deferred;
  if (Device* device = device_of(mr->context)) device->release_work_using(mr);
}

// The device is not known in advance for a context that is imported.
ibv_context* open_context(ibv_device* device, const std::function<ibv_context*()>& open) {
  const CancellationDeferred cancellation_deferred;
  ibv_context* context = nullptr;
  try {
    if (device != nullptr) prepare_calls_for(device);
    Runtime& runtime = Runtime::instance();
    if (runtime.settings().mode == Mode::off) return open();
    context = device != nullptr ? runtime.backends().open_device(device, open) : open();
    if (context == nullptr) return nullptr;
    tag_of(context).object = new Device(context, runtime);
    hook_inline_verbs(context);
  } catch (const std::exception& error) {
    if (context == nullptr) context = open();
    if (context != nullptr)
      warn({"the device ", context->device->name, " is not isolated: ", error.what()});
  }
  return context;
}

}  // namespace

ibv_context* open_device(ibv_device* device) {
  return open_context(device, [device] { return real_verbs().open_device(device); });
}

ibv_context* import_device(int descriptor) {
  return open_context(nullptr, [descriptor] { return real_verbs().import_device(descriptor); });
}

int close_device(ibv_context* context) {
  const CancellationDeferred cancellation_deferred;
  if (const Device* device = device_of(context); device != nullptr && !device->is_inherited()) {
    context->ops = device->provider().ops;
    delete device;
    tag_of(context).object = nullptr;
  }
  return real_verbs().close_device(context);
}

int dealloc_pd(ibv_pd* pd) {
  return set_up(pd->context, &Device::dealloc_pd, real_verbs().dealloc_pd, pd);
}

int rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* address, std::size_t length, int access) {
  release_work_using(mr);
  return real_verbs().rereg_mr(mr, flags, pd, address, length, access);
}

int dereg_mr(ibv_mr* mr) {
  release_work_using(mr);
  return real_verbs().dereg_mr(mr);
}

ibv_comp_channel* create_comp_channel(ibv_context* context) {
  return set_up(context, &Device::create_channel, real_verbs().create_comp_channel, context);
}

int destroy_comp_channel(ibv_comp_channel* channel) {
  return set_up(channel->context, &Device::destroy_channel, real_verbs().destroy_comp_channel,
                channel);
}

int get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  Channel* ours = Channel::behind(channel);
  if (ours == nullptr) return real_verbs().get_cq_event(channel, cq, cq_context);
  return ours->get_event(cq, cq_context);
}

ibv_cq* create_cq(ibv_context* context, int entries, void* cq_context, ibv_comp_channel* channel,
                  int vector) {
  return set_up(context, &Device::create_cq, real_verbs().create_cq, context, entries, cq_context,
                channel, vector);
}

int resize_cq(ibv_cq* cq, int entries) {
  CompletionQueue* filter = filter_of(cq);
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
  if (const QueuePair* pair = error == 0 ? pair_of(qp) : nullptr) {
    attributes->cap.max_send_wr = initial->cap.max_send_wr = pair->queue.shape().caps.max_send_wr;
  }
  return error;
}

// A job that asks of its own QPs assumes the same of its peers'.
int query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode opcode, std::uint32_t flags) {
  constexpr int whole_message = 1;  // our cuts keep the other promise, for aligned 128 bytes
  const int answer = real_verbs().query_qp_data_in_order(qp, opcode, flags);
  if (answer == EOPNOTSUPP) return 0;
  if ((answer & whole_message) != 0 && opcode != IBV_WR_SEND) {
    in_order_was_promised[direction_of({.opcode = opcode})] = true;
  }
  return answer;
}

int destroy_qp(ibv_qp* qp) {
  return set_up(qp->context, &Device::destroy_qp, real_verbs().destroy_qp, qp);
}

ibv_qp_ex* qp_to_qp_ex(ibv_qp* qp) {
  if (mlx5::is_posting_raw) return reinterpret_cast<ibv_qp_ex*>(qp);
  // The mlx5 back end extends QPs that the application created as plain ones.
  const QueuePair* pair = pair_of(qp);
  return pair != nullptr && !pair->builder ? nullptr : real_verbs().qp_to_qp_ex(qp);
}

ibv_context* mlx5_open_device(ibv_device* device, mlx5dv_context_attr* attributes) {
  const auto open = [&] { return real_mlx5dv().open_device(device, attributes); };
  return open_context(device, std::cref(open));
}

int mlx5_init_obj(mlx5dv_obj* objects, std::uint64_t kinds) {
  const CancellationDeferred cancellation_deferred;
  const bool has_qp = (kinds & MLX5DV_OBJ_QP) != 0;
  const bool has_cq = (kinds & MLX5DV_OBJ_CQ) != 0;
  if (has_qp || has_cq) {
    if (Device* device = device_of(has_qp ? objects->qp.in->context : objects->cq.in->context))
      device->expose(has_qp ? objects->qp.in : nullptr, has_cq ? objects->cq.in : nullptr);
  }
  return real_mlx5dv().init_obj(objects, kinds);
}

mlx5dv_devx_obj* mlx5_devx_obj_create(ibv_context* context, const void* command,
                                      std::size_t command_bytes, void* reply,
                                      std::size_t reply_bytes) {
  constexpr std::uint16_t create_qp_command = 0x500;
  const CancellationDeferred cancellation_deferred;
  mlx5dv_devx_obj* object =
      real_mlx5dv().devx_obj_create(context, command, command_bytes, reply, reply_bytes);
  Device* device = object != nullptr ? device_of(context) : nullptr;
  if (device != nullptr && be16toh(*static_cast<const __be16*>(command)) == create_qp_command) {
    device->count_unmanaged_qp({"it was made through DEVX",
                                "for UCX, perf-shim run --profile ucx; for NVSHMEM, "
                                "NVSHMEM_REMOTE_TRANSPORT=ibrc and NVSHMEM_IB_ENABLE_IBGDA=0"});
  }
  return object;
}

ibv_cq_ex* mlx5_create_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes,
                          mlx5dv_cq_init_attr* vendor) {
  const CancellationDeferred cancellation_deferred;
  const auto create = [context, vendor](ibv_cq_init_attr_ex* adjusted) {
    return real_mlx5dv().create_cq(context, adjusted, vendor);
  };
  Device* device = device_of(context);
  return device != nullptr ? device->create_extended_cq(attributes, vendor, create)
                           : create(attributes);
}

ibv_qp* mlx5_create_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes,
                       mlx5dv_qp_init_attr* vendor) {
  const CancellationDeferred cancellation_deferred;
  const auto create = [&] { return real_mlx5dv().create_qp(context, attributes, vendor); };
  Device* device = device_of(context);
  if (device == nullptr) return create();
  const mlx5dv_qp_init_attr none{};
  return device->create_extended_qp(attributes, vendor != nullptr ? vendor : &none,
                                    std::cref(create));
}

}  // namespace perf_shim::entry
