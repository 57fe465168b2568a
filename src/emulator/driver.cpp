// Commands for the device, memory and CQs.
#include "driver.hpp"

#include <endian.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include <bit>

#include "completions.hpp"

namespace perf_shim::nic {
namespace {

constexpr std::uint64_t extended = IB_USER_VERBS_CMD_FLAG_EXTENDED;
constexpr std::uint32_t max_queue_entries = 32768;
constexpr std::uint32_t max_cq_entries = (1U << 22U) - 1;

Driver::Gift open_context(Context& context, const Command& command) {
  command.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_get_context_resp{.num_comp_vectors = 4});
  command.out(UVERBS_ATTR_UHW_OUT,
              mlx5_ib_alloc_ucontext_resp{.qp_tab_size = 1U << 18U,
                                          .bf_reg_size = 512,
                                          .cache_line_size = 64,
                                          .max_sq_desc_sz = 1024,
                                          .max_rq_desc_sz = 512,
                                          .max_send_wqebb = max_queue_entries,
                                          .max_recv_wr = max_queue_entries,
                                          .max_srq_recv_wr = max_queue_entries,
                                          .num_ports = 1,
                                          .response_length = sizeof(mlx5_ib_alloc_ucontext_resp),
                                          .cqe_version = 1,
                                          .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE |
                                                           MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
                                          .log_uar_size = 12,
                                          .num_uars_per_page = 1});
  return {context.async_events.reader(), command.value(UVERBS_ATTR_CORE_OUT)};
}

void allocate_doorbell_page(Context& context, const Command& command) {
  const std::uint32_t page = context.doorbells.allocate_page();
  command.out_handle(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, allocate_handle(context));
  command.out(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, std::uint64_t{page * Doorbells::page_bytes});
  command.out(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, std::uint32_t{Doorbells::page_bytes});
  command.out(MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, page);
}

void query_port(const Port& port, const Command& command) {
  if (command.in<ib_uverbs_query_port>(UVERBS_ATTR_CORE_IN).port_num != 1) refuse(EINVAL);
  command.out(UVERBS_ATTR_CORE_OUT, port.attributes());
}

void allocate_pd(Context& context, const Command& command) {
  const std::uint32_t handle = *context.pds.insert(allocate_handle(context)).first;
  command.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_alloc_pd_resp{.pd_handle = handle});
  command.out(UVERBS_ATTR_UHW_OUT, mlx5_ib_alloc_pd_resp{.pdn = handle});
}

void free_pd(Context& context, const Command& command) {
  const std::uint32_t handle = command.in<ib_uverbs_dealloc_pd>(UVERBS_ATTR_CORE_IN).pd_handle;
  const auto uses_it = [&](const auto& entry) { return entry.second.pd == handle; };
  if (std::ranges::any_of(context.regions, uses_it) || std::ranges::any_of(context.qps, uses_it)) {
    refuse(EBUSY);
  }
  if (context.pds.erase(handle) == 0) refuse(EINVAL);
  context.free_handles.insert(handle);
}

void create_srq(Context& context, const Command& command, std::uint32_t pd, std::uint32_t max_wr,
                std::uint32_t max_sge) {
  if (!context.pds.contains(pd)) refuse(EINVAL);
  const auto ring = command.in<mlx5_ib_create_srq>(UVERBS_ATTR_UHW_IN);
  const std::uint32_t handle = allocate_handle(context);
  context.shared_queues[handle] = {.pd = pd,
                                   .ring_address = ring.buf_addr,
                                   .record_address = ring.db_addr,
                                   .slots = std::bit_ceil(max_wr + 1),
                                   .slot_bytes = std::bit_ceil(16 * (max_sge + 1))};
  command.out(UVERBS_ATTR_CORE_OUT,
              ib_uverbs_create_srq_resp{handle, max_wr, max_sge, shared_queue_number(handle)});
  command.out(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_srq_resp{.srqn = shared_queue_number(handle)});
}

void create_ah(const Port& port, Context& context, const Command& command) {
  const ib_uverbs_ah_attr address = command.in<ib_uverbs_create_ah>(UVERBS_ATTR_CORE_IN).attr;
  ib_uverbs_qp_dest path{.sgid_index = address.grh.sgid_index, .is_global = address.is_global};
  std::ranges::copy(address.grh.dgid, std::begin(path.dgid));
  static_cast<void>(port.distance_to(path));
  command.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_create_ah_resp{allocate_handle(context)});
  command.out(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_ah_resp{});
}

}  // namespace

Driver::Gift Driver::run(Context& context, const Command& command) {
  if (command.is(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE)) {
    return run_older_command(context, command);
  }
  if (command.is(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE)) {
    create_qp_by_method(context, command);
  } else if (command.is(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC)) {
    allocate_doorbell_page(context, command);
  } else if (!command.is(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY)) {
    return run_devx_method(context, command);
  }
  return {};
}

void Driver::close(Context& context) {
  for (auto& [handle, qp] : context.qps) engine_.remove(qp);
  for (auto& [handle, cq] : context.cqs) engine_.remove(cq);
  for (const auto& [key, region] : context.regions) keys_.release(key);
}

Driver::Gift Driver::run_older_command(Context& context, const Command& command) {
  if (!command.has(UVERBS_ATTR_CORE_IN)) refuse(ENOSPC);
  switch (command.value(UVERBS_ATTR_WRITE_CMD)) {
    case IB_USER_VERBS_CMD_GET_CONTEXT: return open_context(context, command);
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
      context.new_channel = std::make_shared<CompletionChannel>();
      return {context.new_channel->reader(), command.value(UVERBS_ATTR_CORE_OUT)};
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
    case IB_USER_VERBS_EX_CMD_QUERY_DEVICE | extended: query_device(command); break;
    case IB_USER_VERBS_CMD_QUERY_PORT: query_port(port_, command); break;
    case IB_USER_VERBS_CMD_ALLOC_PD: allocate_pd(context, command); break;
    case IB_USER_VERBS_CMD_DEALLOC_PD: free_pd(context, command); break;
    case IB_USER_VERBS_CMD_REG_MR: register_region(context, command); break;
    case IB_USER_VERBS_CMD_DEREG_MR:
      erase_region(context, command.in<ib_uverbs_dereg_mr>(UVERBS_ATTR_CORE_IN).mr_handle);
      break;
    case IB_USER_VERBS_CMD_OPEN_XRCD:
      command.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_open_xrcd_resp{allocate_handle(context)});
      break;
    case IB_USER_VERBS_CMD_CLOSE_XRCD:
    case IB_USER_VERBS_CMD_DESTROY_AH: break;
    case IB_USER_VERBS_CMD_CREATE_AH: create_ah(port_, context, command); break;
    case IB_USER_VERBS_CMD_CREATE_SRQ: {
      const auto request = command.in<ib_uverbs_create_srq>(UVERBS_ATTR_CORE_IN);
      create_srq(context, command, request.pd_handle, request.max_wr, request.max_sge);
      break;
    }
    case IB_USER_VERBS_CMD_CREATE_XSRQ: {
      const auto request = command.in<ib_uverbs_create_xsrq>(UVERBS_ATTR_CORE_IN);
      if (request.srq_type != IBV_SRQT_XRC) refuse(EOPNOTSUPP);
      create_srq(context, command, request.pd_handle, request.max_wr, request.max_sge);
      break;
    }
    case IB_USER_VERBS_CMD_DESTROY_SRQ:
      erase_shared_queue(context,
                         command.in<ib_uverbs_destroy_srq>(UVERBS_ATTR_CORE_IN).srq_handle);
      command.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_destroy_srq_resp{});
      break;
    case IB_USER_VERBS_CMD_CREATE_CQ: {
      const auto request = command.in<ib_uverbs_create_cq>(UVERBS_ATTR_CORE_IN);
      create_cq(context, command,
                {.user_handle = request.user_handle,
                 .cqe = request.cqe,
                 .comp_channel = request.comp_channel});
      break;
    }
    case IB_USER_VERBS_EX_CMD_CREATE_CQ | extended:
      create_cq(context, command, command.in<ib_uverbs_ex_create_cq>(UVERBS_ATTR_CORE_IN));
      break;
    case IB_USER_VERBS_CMD_DESTROY_CQ: destroy_cq(context, command); break;
    case IB_USER_VERBS_EX_CMD_CREATE_QP | extended: create_qp_by_command(context, command); break;
    case IB_USER_VERBS_CMD_MODIFY_QP:
    case IB_USER_VERBS_EX_CMD_MODIFY_QP | extended: modify_qp(context, command); break;
    case IB_USER_VERBS_CMD_QUERY_QP: query_qp(context, command); break;
    case IB_USER_VERBS_CMD_DESTROY_QP: destroy_qp(context, command); break;
    default: refuse(EOPNOTSUPP);
  }
  return {};
}

// The plain answer is the beginning of the extended one.
void Driver::query_device(const Command& command) const {
  constexpr std::uint32_t mellanox = 0x02c9;
  constexpr std::uint32_t connectx_5 = 4119;
  command.out(UVERBS_ATTR_CORE_OUT,
              ib_uverbs_ex_query_device_resp{
                  .base = {.node_guid = htobe64(port_.node_guid()),
                           .sys_image_guid = htobe64(port_.node_guid()),
                           .max_mr_size = ~std::uint64_t{0},
                           .page_size_cap = ~std::uint64_t{4095},
                           .vendor_id = mellanox,
                           .vendor_part_id = connectx_5,
                           .max_qp = 1U << 18U,
                           .max_qp_wr = max_queue_entries,
                           .max_sge = 30,
                           .max_sge_rd = 30,
                           .max_cq = 1U << 24U,
                           .max_cqe = max_cq_entries,
                           .max_mr = 1U << 24U,
                           .max_pd = 1U << 24U,
                           .max_qp_rd_atom = 16,
                           .max_res_rd_atom = 1U << 22U,
                           .max_qp_init_rd_atom = 16,
                           .atomic_cap = IBV_ATOMIC_HCA,
                           .max_srq = 1U << 16U,
                           .max_srq_wr = max_queue_entries,
                           .max_srq_sge = 30,
                           .max_pkeys = 1,
                           .phys_port_cnt = 1},
                  .response_length = offsetof(ib_uverbs_ex_query_device_resp, odp_caps)});
  constexpr std::uint32_t offers_ooo_dp = 1U << 4U;  // newer than Debian 12's headers
  command.out(UVERBS_ATTR_UHW_OUT,
              mlx5_ib_query_device_resp{.flags = features_.ooo_dp ? offers_ooo_dp : 0});
}

void Driver::register_region(Context& context, const Command& command) {
  const auto request = command.in<ib_uverbs_reg_mr>(UVERBS_ATTR_CORE_IN);
  const bool peer_writes =
      (request.access_flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  if (!context.pds.contains(request.pd_handle) || request.length == 0 ||
      (peer_writes && (request.access_flags & IBV_ACCESS_LOCAL_WRITE) == 0)) {
    refuse(EINVAL);
  }
  std::array<std::byte, 1> probe{};
  if (!context.memory.read_bytes(request.start, probe) ||
      !context.memory.read_bytes(request.start + request.length - 1, probe)) {
    refuse(EFAULT);
  }
  const std::uint32_t key = keys_.allocate();
  const std::uint32_t handle = add_region(
      context, key,
      {request.pd_handle, request.start, request.hca_va, request.length, request.access_flags});
  command.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_reg_mr_resp{handle, key, key});
}

std::uint32_t Driver::add_region(Context& context, std::uint32_t key, const Region& region) {
  const std::uint32_t handle = allocate_handle(context);
  context.regions[key] = region;
  context.region_keys[handle] = key;
  return handle;
}

void Driver::erase_region(Context& context, std::uint32_t handle) {
  const std::uint32_t key = object_at(context.region_keys, handle);
  context.regions.erase(key);
  keys_.release(key);
  context.region_keys.erase(handle);
  context.free_handles.insert(handle);
}

void Driver::create_cq(Context& context, const Command& command,
                       const ib_uverbs_ex_create_cq& request) {
  const auto ring = command.in<mlx5_ib_create_cq>(UVERBS_ATTR_UHW_IN);
  if (request.cqe > max_cq_entries || !std::has_single_bit(request.cqe + 1)) refuse(EINVAL);
  Cq cq{.context = &context,

        .user_handle = request.user_handle,
        .ring_address = ring.buf_addr,
        .record_address = ring.db_addr,
        .slots = request.cqe + 1,
        .slot_bytes = ring.cqe_size,
        .doorbell_page = ring.uar_page_index,
        .ignores_overrun = (request.flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) != 0};
  if (request.comp_channel >= 0) cq.channel = object_at(context.channels, request.comp_channel);
  const Cq& added = add_cq(std::move(cq));
  command.out(UVERBS_ATTR_CORE_OUT,
              ib_uverbs_ex_create_cq_resp{.base = {.cq_handle = added.handle, .cqe = request.cqe},
                                          .response_length = sizeof(ib_uverbs_ex_create_cq_resp)});
  command.out(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_cq_resp{.cqn = added.number});
}

Cq& Driver::add_cq(Cq cq) {
  Context& context = *cq.context;
  context.memory.write(cq.record_address + rung_word_offset, never_armed);
  cq.number = next_cq_number_++;
  const std::uint32_t handle = cq.handle = allocate_handle(context);
  Cq& added = context.cqs.emplace(handle, std::move(cq)).first->second;
  engine_.add(added);
  return added;
}

void Driver::destroy_cq(Context& context, const Command& command) {
  const std::uint32_t handle = command.in<ib_uverbs_destroy_cq>(UVERBS_ATTR_CORE_IN).cq_handle;
  Cq& cq = object_at(context.cqs, handle);
  if (cq.queues > 0) refuse(EBUSY);
  // The library waits until the application has acknowledged as many events as we report.
  ib_uverbs_destroy_cq_resp response{cq.events, cq.async_events};
  if (cq.events > 0) response.comp_events_reported -= cq.channel->revoke(cq.user_handle);
  if (cq.async_events > 0)
    response.async_events_reported -= context.async_events.revoke(cq.user_handle);
  command.out(UVERBS_ATTR_CORE_OUT, response);
  erase(cq);
}

void Driver::erase(Cq& cq) {
  if (cq.queues > 0) refuse(EBUSY);
  engine_.remove(cq);
  cq.context->free_handles.insert(cq.handle);
  cq.context->cqs.erase(std::uint32_t{cq.handle});
}

void Driver::erase_shared_queue(Context& context, std::uint32_t handle) {
  const SharedQueue* queue = &object_at(context.shared_queues, handle);
  if (std::ranges::any_of(context.qps,
                          [&](const auto& entry) { return entry.second.shared_queue == queue; }))
    refuse(EBUSY);
  context.shared_queues.erase(handle);
}

}  // namespace perf_shim::nic
