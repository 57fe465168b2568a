// The library's whole ABI, but for lookup_stubs.S. exports.map gives each symbol the version that
// it has in rdma-core. Objects that we do not manage go to the real verb.
#include <sys/ioctl.h>

#include <cstdarg>

#include "perf_shim/backend/mlx5/raw_queue.hpp"
#include "perf_shim/config/configuration.hpp"
#include "perf_shim/interpose/device.hpp"
#include "perf_shim/interpose/loader/loader.hpp"
#include "perf_shim/ucx/hooks.hpp"

#define EXPORT extern "C" [[gnu::visibility("default")]]

namespace perf_shim {

// Calls the Device's method if we manage the context, and else the real verb.
static auto set_up(ibv_context* context, auto method, auto verb, auto... arguments) {
  Device* device = device_of(context);
  if (device == nullptr) return verb(arguments...);
  const CancellationDeferred cancellation_deferred;
  return (device->*method)(arguments...);
}

EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  return Device::open(device, [device] { return real_verbs().open_device(device); });
}
EXPORT ibv_context* ibv_import_device(int cmd_fd) {
  return Device::open(nullptr, [cmd_fd] { return real_verbs().import_device(cmd_fd); });
}
EXPORT int ibv_close_device(ibv_context* context) { return Device::close(context); }
EXPORT int ibv_dealloc_pd(ibv_pd* pd) {
  return set_up(pd->context, &Device::dealloc_pd, real_verbs().dealloc_pd, pd);
}
EXPORT int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length, int access) {
  if (Device* device = device_of(mr->context)) device->release_work_using(mr);
  return real_verbs().rereg_mr(mr, flags, pd, addr, length, access);
}
EXPORT int ibv_dereg_mr(ibv_mr* mr) {
  if (Device* device = device_of(mr->context)) device->release_work_using(mr);
  return real_verbs().dereg_mr(mr);
}

EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return set_up(context, &Device::create_channel, real_verbs().create_comp_channel, context);
}
EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return set_up(channel->context, &Device::destroy_channel, real_verbs().destroy_comp_channel,
                channel);
}
EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  if (Channel* ours = Channel::behind(channel)) return ours->get_event(cq, cq_context);
  return real_verbs().get_cq_event(channel, cq, cq_context);
}

EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context,
                             ibv_comp_channel* channel, int comp_vector) {
  return set_up(context, &Device::create_cq, real_verbs().create_cq, context, cqe, cq_context,
                channel, comp_vector);
}
EXPORT int ibv_resize_cq(ibv_cq* cq, int cqe) {
  CompletionQueue* filter = filter_of(cq);
  return filter != nullptr ? filter->resize(cqe) : real_verbs().resize_cq(cq, cqe);
}
EXPORT int ibv_destroy_cq(ibv_cq* cq) {
  return set_up(cq->context, &Device::destroy_cq, real_verbs().destroy_cq, cq);
}

EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return set_up(pd->context, &Device::create_qp, real_verbs().create_qp, pd, qp_init_attr);
}
EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return set_up(qp->context, &Device::modify_qp, real_verbs().modify_qp, qp, attr, attr_mask);
}
EXPORT int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
  return Device::query_qp(qp, attr, attr_mask, init_attr);
}
EXPORT int ibv_query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode op, uint32_t flags) {
  return Device::query_data_in_order(qp, op, flags);
}
EXPORT int ibv_destroy_qp(ibv_qp* qp) {
  return set_up(qp->context, &Device::destroy_qp, real_verbs().destroy_qp, qp);
}
EXPORT ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  return mlx5::is_posting_raw ? reinterpret_cast<ibv_qp_ex*>(qp) : Device::extended_qp(qp);
}

EXPORT ibv_context* mlx5dv_open_device(ibv_device* device, mlx5dv_context_attr* attr) {
  return Device::open(device, [device, attr] { return real_mlx5dv().open_device(device, attr); });
}
EXPORT int mlx5dv_init_obj(mlx5dv_obj* obj, uint64_t obj_type) {
  Device::expose((obj_type & MLX5DV_OBJ_QP) != 0 ? obj->qp.in : nullptr,
                 (obj_type & MLX5DV_OBJ_CQ) != 0 ? obj->cq.in : nullptr);
  return real_mlx5dv().init_obj(obj, obj_type);
}
EXPORT mlx5dv_devx_obj* mlx5dv_devx_obj_create(ibv_context* context, const void* in, size_t inlen,
                                               void* out, size_t outlen) {
  return Device::create_devx_object(context, in, inlen, out, outlen);
}
EXPORT int mlx5dv_devx_obj_modify(mlx5dv_devx_obj* obj, const void* in, size_t inlen, void* out,
                                  size_t outlen) {
  return Device::modify_devx_object(obj, in, inlen, out, outlen);
}
EXPORT int mlx5dv_devx_obj_destroy(mlx5dv_devx_obj* obj) {
  return Device::destroy_devx_object(obj);
}
EXPORT int mlx5dv_devx_qp_modify(ibv_qp* qp, const void* in, size_t inlen, void* out,
                                 size_t outlen) {
  return set_up(qp->context, &Device::modify_devx_qp, real_mlx5dv().devx_qp_modify, qp, in, inlen,
                out, outlen);
}
EXPORT ibv_cq_ex* mlx5dv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* cq_attr,
                                   mlx5dv_cq_init_attr* mlx5_cq_attr) {
  return set_up(context, &Device::create_extended_cq, real_mlx5dv().create_cq, context, cq_attr,
                mlx5_cq_attr);
}
EXPORT ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* qp_attr,
                                mlx5dv_qp_init_attr* mlx5_qp_attr) {
  return set_up(context, &Device::create_extended_qp, real_mlx5dv().create_qp, context, qp_attr,
                mlx5_qp_attr);
}

EXPORT ucx::Status uct_iface_open(void* md, void* worker, const void* params, const void* config,
                                  ucx::Table** iface) {
  return ucx::open_interface(__builtin_return_address(0), md, worker, params, config, iface);
}

EXPORT int ioctl(int fd, unsigned long request, ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  loader::observe_ioctl(request, argument);
  return mlx5::intercept_ioctl(loader::next_ioctl(), fd, request, argument);
}

// ASan would refuse to start behind another library. We replace nothing that it must see first.
// NOLINTNEXTLINE(readability-identifier-naming)
EXPORT const char* __asan_default_options() { return "verify_asan_link_order=0"; }

[[gnu::constructor]] static void at_load() {
  loader::attach();
  // After a dlopen, other threads may be reading the environment.
  if (loader::is_preloaded()) apply_profiles_at_load();
}

[[gnu::destructor]] static void at_exit() {
  loader::look_for_bypass();
  Runtime::at_exit();
}

}  // namespace perf_shim
