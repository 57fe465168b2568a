// The stock provider: the real entry points behind the ones we export, and its habits.
#pragma once

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#include <bit>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// clang-format off
#define PERF_SHIM_VERBS(X)                                                                   \
  X(open_device, "1.1") X(import_device, "1.10") X(close_device, "1.1")                      \
  X(query_device, "1.1") X(query_port, "1.1") X(query_gid, "1.1")                            \
  X(alloc_pd, "1.1") X(dealloc_pd, "1.1") X(rereg_mr, "1.1") X(dereg_mr, "1.1")              \
  X(create_comp_channel, "1.0") X(destroy_comp_channel, "1.0")                               \
  X(get_cq_event, "1.1") X(ack_cq_events, "1.1")                                             \
  X(create_cq, "1.1") X(resize_cq, "1.1") X(destroy_cq, "1.1")                               \
  X(create_qp, "1.1") X(modify_qp, "1.1") X(query_qp, "1.1") X(destroy_qp, "1.1")            \
  X(query_qp_data_in_order, "1.14") X(qp_to_qp_ex, "1.6")
#define PERF_SHIM_MLX5DV(X)                                                                  \
  X(is_supported, "1.8") X(open_device, "1.7") X(devx_obj_create, "1.7") X(create_cq, "1.1") \
  X(create_qp, "1.3") X(init_obj, "1.2") X(query_device, "1.0") X(qp_ex_from_ibv_qp_ex, "1.10") \
  X(devx_qp_modify, "1.8") X(modify_qp_udp_sport, "1.17")
// clang-format on

struct VerbsLibrary {
#define PERF_SHIM_FIELD(name, version) decltype(&::ibv_##name) name;
  PERF_SHIM_VERBS(PERF_SHIM_FIELD)
#undef PERF_SHIM_FIELD
};

struct Mlx5Library {
#define PERF_SHIM_FIELD(name, version) decltype(&::mlx5dv_##name) name;
  PERF_SHIM_MLX5DV(PERF_SHIM_FIELD)
#undef PERF_SHIM_FIELD
};

// These three come from whoever finds rdma-core at run time. No function is null: one that
// rdma-core lacks fails with EOPNOTSUPP.
const VerbsLibrary& real_verbs();
const Mlx5Library& real_mlx5dv();
// While this is set, libmlx5 puts the QPs and CQs of a context that it opens on one doorbell page.
void share_doorbell_on_this_thread(bool shares);

// What applications can observe of a provider and the verbs specification leaves open.
struct ProviderTraits {
  bool frees_slots_on_ack = false;      // else only when the completion is polled
  bool purges_completions = true;       // of a QP that is reset or destroyed
  bool arming_reports_unpolled = true;  // if they came after the last event
  bool arms_again_before_event_is_read = true;
  bool supports_atomics = false;
  bool cursor_shows_send_flags = true;  // as ibv_poll_cq does
  bool queues_before_ready = false;     // a post before RTS fails, but its requests stay
  bool posts_by_system_call = false;

  // From ibv_wr_complete, for too many requests, entries or inline bytes.
  [[nodiscard]] int overfull_batch_error() const { return frees_slots_on_ack ? ENOSPC : ENOMEM; }
};

ProviderTraits traits_of(const ibv_device_attr& device);

// The environment variable that turns the providers' locks off, or null.
const char* variable_disabling_locks();

// These throw std::system_error. The first is for a verb that returns its error.
void check_verb(int error, const char* what);
ibv_port_attr query_port(ibv_context* context, std::uint8_t port);
Link link_of(ibv_context* context, std::uint8_t port);

// As the port reports it; zero if it does not. Width and speed are each given as one bit.
inline double link_gbps(const ibv_port_attr& port) {
  constexpr std::array<double, 9> lanes{1, 4, 8, 12, 2};
  constexpr std::array<double, 9> lane_gbps{2.5, 5, 10, 10, 14, 25, 50, 100};
  return lanes[static_cast<std::size_t>(std::countr_zero(port.active_width))] *
         lane_gbps[static_cast<std::size_t>(std::countr_zero(port.active_speed))];
}

// A QP to be created, whichever of the three calls the application used.
struct QpRequest {
  // Fills in the capacities that it got.
  ibv_qp* create();

  [[nodiscard]] bool has_builders() const {
    return (attributes.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  }
  [[nodiscard]] std::uint32_t vendor_flags() const { return vendor ? vendor->create_flags : 0; }

  // Fields that a mask does not name are zero.
  ibv_qp_init_attr_ex attributes{};
  std::optional<mlx5dv_qp_init_attr> vendor;
  decltype(verbs_context::create_qp_ex) create_extended = nullptr;
};

struct VerbsDeleter {
  void operator()(ibv_context* context) const { real_verbs().close_device(context); }
  void operator()(ibv_pd* pd) const { real_verbs().dealloc_pd(pd); }
  void operator()(ibv_cq* cq) const { real_verbs().destroy_cq(cq); }
  void operator()(ibv_qp* qp) const { real_verbs().destroy_qp(qp); }
};

// A verbs object that the application does not know of.
template <class T>
using Owned = std::unique_ptr<T, VerbsDeleter>;

// Takes ownership, or throws with errno.
template <class T>
Owned<T> own(T* object, const char* what) {
  checked(object != nullptr ? 0 : -1, what);
  return Owned<T>(object);
}

}  // namespace perf_shim
