// What stands behind each exported symbol. Objects that we do not manage go to the real verb.
#pragma once

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#include <cstdint>

namespace perf_shim::entry {

ibv_context* open_device(ibv_device* device);
ibv_context* import_device(int descriptor);
int close_device(ibv_context* context);
int dealloc_pd(ibv_pd* pd);
int rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* address, std::size_t length, int access);
int dereg_mr(ibv_mr* mr);

ibv_comp_channel* create_comp_channel(ibv_context* context);
int destroy_comp_channel(ibv_comp_channel* channel);
int get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context);

ibv_cq* create_cq(ibv_context* context, int entries, void* cq_context, ibv_comp_channel* channel,
                  int vector);
int resize_cq(ibv_cq* cq, int entries);
int destroy_cq(ibv_cq* cq);

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes);
int modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask);
int query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial);
int query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode opcode, std::uint32_t flags);
int destroy_qp(ibv_qp* qp);
ibv_qp_ex* qp_to_qp_ex(ibv_qp* qp);

ibv_context* mlx5_open_device(ibv_device* device, mlx5dv_context_attr* attributes);
int mlx5_init_obj(mlx5dv_obj* objects, std::uint64_t kinds);
mlx5dv_devx_obj* mlx5_devx_obj_create(ibv_context* context, const void* command,
                                      std::size_t command_bytes, void* reply,
                                      std::size_t reply_bytes);
ibv_cq_ex* mlx5_create_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes,
                          mlx5dv_cq_init_attr* vendor);
ibv_qp* mlx5_create_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes,
                       mlx5dv_qp_init_attr* vendor);

}  // namespace perf_shim::entry
