// The library's whole ABI, but for lookup_stubs.S. exports.map gives each symbol the version that
// it has in rdma-core.
#include <sys/ioctl.h>

#include <cstdarg>

#include "perf_shim/backend/mlx5/create_flags.hpp"
#include "perf_shim/config/profiles.hpp"
#include "perf_shim/interpose/entry_points.hpp"
#include "perf_shim/interpose/loader/bypass.hpp"
#include "perf_shim/interpose/loader/chain.hpp"
#include "perf_shim/interpose/loader/lookup.hpp"
#include "perf_shim/runtime/runtime.hpp"

namespace entry = perf_shim::entry;

#define EXPORT extern "C" [[gnu::visibility("default")]]

EXPORT ibv_context* ibv_open_device(ibv_device* device) { return entry::open_device(device); }
EXPORT ibv_context* ibv_import_device(int cmd_fd) { return entry::import_device(cmd_fd); }
EXPORT int ibv_close_device(ibv_context* context) { return entry::close_device(context); }
EXPORT int ibv_dealloc_pd(ibv_pd* pd) { return entry::dealloc_pd(pd); }
EXPORT int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length, int access) {
  return entry::rereg_mr(mr, flags, pd, addr, length, access);
}
EXPORT int ibv_dereg_mr(ibv_mr* mr) { return entry::dereg_mr(mr); }

EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return entry::create_comp_channel(context);
}
EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return entry::destroy_comp_channel(channel);
}
EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  return entry::get_cq_event(channel, cq, cq_context);
}

EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context,
                             ibv_comp_channel* channel, int comp_vector) {
  return entry::create_cq(context, cqe, cq_context, channel, comp_vector);
}
EXPORT int ibv_resize_cq(ibv_cq* cq, int cqe) { return entry::resize_cq(cq, cqe); }
EXPORT int ibv_destroy_cq(ibv_cq* cq) { return entry::destroy_cq(cq); }

EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return entry::create_qp(pd, qp_init_attr);
}
EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return entry::modify_qp(qp, attr, attr_mask);
}
EXPORT int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
  return entry::query_qp(qp, attr, attr_mask, init_attr);
}
EXPORT int ibv_query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode op, uint32_t flags) {
  return entry::query_qp_data_in_order(qp, op, flags);
}
EXPORT int ibv_destroy_qp(ibv_qp* qp) { return entry::destroy_qp(qp); }
EXPORT ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return entry::qp_to_qp_ex(qp); }

EXPORT ibv_context* mlx5dv_open_device(ibv_device* device, mlx5dv_context_attr* attr) {
  return entry::mlx5_open_device(device, attr);
}
EXPORT int mlx5dv_init_obj(mlx5dv_obj* obj, uint64_t obj_type) {
  return entry::mlx5_init_obj(obj, obj_type);
}
EXPORT mlx5dv_devx_obj* mlx5dv_devx_obj_create(ibv_context* context, const void* in, size_t inlen,
                                               void* out, size_t outlen) {
  return entry::mlx5_devx_obj_create(context, in, inlen, out, outlen);
}
EXPORT ibv_cq_ex* mlx5dv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* cq_attr,
                                   mlx5dv_cq_init_attr* mlx5_cq_attr) {
  return entry::mlx5_create_cq(context, cq_attr, mlx5_cq_attr);
}
EXPORT ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* qp_attr,
                                mlx5dv_qp_init_attr* mlx5_qp_attr) {
  return entry::mlx5_create_qp(context, qp_attr, mlx5_qp_attr);
}

EXPORT int ioctl(int fd, unsigned long request, ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  perf_shim::loader::observe_ioctl(request, argument);
  return perf_shim::mlx5::intercept_ioctl(perf_shim::loader::next_ioctl(), fd, request, argument);
}

// ASan would refuse to start behind another library. We replace nothing that it must see first.
// NOLINTNEXTLINE(readability-identifier-naming)
EXPORT const char* __asan_default_options() { return "verify_asan_link_order=0"; }

[[gnu::constructor]] static void at_load() {
  perf_shim::loader::attach();
  // After a dlopen, other threads may be reading the environment.
  if (perf_shim::loader::is_preloaded()) perf_shim::apply_profiles_at_load();
}

[[gnu::destructor]] static void at_exit() {
  perf_shim::loader::look_for_bypass();
  perf_shim::Runtime::at_exit();
}
