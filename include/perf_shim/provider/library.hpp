// The real entry points behind the ones we export. They are found at run time, so that a process
// that never uses RDMA does not load rdma-core on our account. None is null: one that rdma-core
// lacks fails with EOPNOTSUPP.
#pragma once

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdint>

#include "perf_shim/loader/import.hpp"

namespace perf_shim {

#define PERF_SHIM_IMPORT(prefix, name, version) \
  decltype(&::prefix##name) name =              \
      loader::import <decltype(::prefix##name), __LINE__>(#prefix #name, version)
#define PERF_SHIM_IBV(name, version) PERF_SHIM_IMPORT(ibv_, name, version)
#define PERF_SHIM_MLX5DV(name, version) PERF_SHIM_IMPORT(mlx5dv_, name, version)

struct VerbsLibrary {
  PERF_SHIM_IBV(open_device, "IBVERBS_1.1");
  PERF_SHIM_IBV(import_device, "IBVERBS_1.10");
  PERF_SHIM_IBV(close_device, "IBVERBS_1.1");
  PERF_SHIM_IBV(query_device, "IBVERBS_1.1");
  PERF_SHIM_IBV(query_port, "IBVERBS_1.1");
  PERF_SHIM_IBV(query_gid, "IBVERBS_1.1");
  PERF_SHIM_IBV(alloc_pd, "IBVERBS_1.1");
  PERF_SHIM_IBV(dealloc_pd, "IBVERBS_1.1");
  PERF_SHIM_IBV(rereg_mr, "IBVERBS_1.1");
  PERF_SHIM_IBV(dereg_mr, "IBVERBS_1.1");
  PERF_SHIM_IBV(create_comp_channel, "IBVERBS_1.0");
  PERF_SHIM_IBV(destroy_comp_channel, "IBVERBS_1.0");
  PERF_SHIM_IBV(get_cq_event, "IBVERBS_1.1");
  PERF_SHIM_IBV(ack_cq_events, "IBVERBS_1.1");
  PERF_SHIM_IBV(create_cq, "IBVERBS_1.1");
  PERF_SHIM_IBV(resize_cq, "IBVERBS_1.1");
  PERF_SHIM_IBV(destroy_cq, "IBVERBS_1.1");
  PERF_SHIM_IBV(create_qp, "IBVERBS_1.1");
  PERF_SHIM_IBV(modify_qp, "IBVERBS_1.1");
  PERF_SHIM_IBV(query_qp, "IBVERBS_1.1");
  PERF_SHIM_IBV(query_qp_data_in_order, "IBVERBS_1.14");
  PERF_SHIM_IBV(destroy_qp, "IBVERBS_1.1");
  PERF_SHIM_IBV(qp_to_qp_ex, "IBVERBS_1.6");
};

struct Mlx5Library {
  PERF_SHIM_MLX5DV(is_supported, "MLX5_1.8");
  PERF_SHIM_MLX5DV(open_device, "MLX5_1.7");
  PERF_SHIM_MLX5DV(devx_obj_create, "MLX5_1.7");
  PERF_SHIM_MLX5DV(create_cq, "MLX5_1.1");
  PERF_SHIM_MLX5DV(create_qp, "MLX5_1.3");
  PERF_SHIM_MLX5DV(init_obj, "MLX5_1.2");
  PERF_SHIM_MLX5DV(qp_ex_from_ibv_qp_ex, "MLX5_1.10");
};

#undef PERF_SHIM_MLX5DV
#undef PERF_SHIM_IBV
#undef PERF_SHIM_IMPORT

const VerbsLibrary& real_verbs();
const Mlx5Library& real_mlx5dv();

// Call it before taking a lock: it waits for any thread in dlopen, which may be calling verbs.
void prepare_calls_for(ibv_device* device);

// What applications can observe of a provider and the verbs specification leaves open.
struct ProviderTraits {
  bool frees_slots_on_ack = false;      // else only when the completion is polled
  bool purges_completions = true;       // of a QP that is reset or destroyed
  bool arming_reports_unpolled = true;  // if they came after the last event
  bool arms_again_before_event_is_read = true;
  bool supports_atomics = false;
  bool cursor_shows_send_flags = true;  // as ibv_poll_cq does
  bool queues_before_ready = false;     // a post before RTS fails, but its requests stay

  // From ibv_wr_complete, for too many requests, entries or inline bytes.
  [[nodiscard]] int overfull_batch_error() const { return frees_slots_on_ack ? ENOSPC : ENOMEM; }
};

ProviderTraits traits_of(const ibv_device_attr& device);

// The environment variable that turns the providers' locks off, or null.
const char* variable_disabling_locks();

// Throws std::system_error.
ibv_port_attr query_port(ibv_context* context, std::uint8_t port);

}  // namespace perf_shim
