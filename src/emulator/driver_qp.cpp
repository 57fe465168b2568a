// Commands for QPs.
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/mlx5-abi.h>

#include "driver.hpp"
#include "profile.hpp"

namespace perf_shim::nic {
namespace {

// The attributes that a transition must set, or nothing if it is not allowed.
std::optional<std::uint32_t> required_for(const Qp& qp, ibv_qp_state to) {
  const ibv_qp_state from = qp.state();
  const bool is_connected = qp.type != IBV_QPT_UD;
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return 0;
  if (from == IBV_QPS_RESET && to == IBV_QPS_INIT) {
    return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
  }
  if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) {
    if (!is_connected) return 0;
    return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  }
  if (from == IBV_QPS_RTR && to == IBV_QPS_RTS) {
    if (!is_connected) return IBV_QP_SQ_PSN;
    return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_MAX_QP_RD_ATOMIC;
  }
  const auto sends = [](ibv_qp_state state) {
    return state == IBV_QPS_RTS || state == IBV_QPS_SQD;
  };
  if ((sends(from) && sends(to)) || (from == IBV_QPS_INIT && to == from)) return 0;
  return std::nullopt;
}

ibv_ah_attr address_from(const ib_uverbs_qp_dest& path) {
  ibv_ah_attr address{.grh = {.flow_label = path.flow_label,
                              .sgid_index = path.sgid_index,
                              .hop_limit = path.hop_limit,
                              .traffic_class = path.traffic_class},
                      .dlid = path.dlid,
                      .sl = path.sl,
                      .is_global = path.is_global,
                      .port_num = path.port_num};
  std::ranges::copy(path.dgid, std::begin(address.grh.dgid.raw));
  return address;
}

ib_uverbs_qp_dest path_from(const ibv_ah_attr& address) {
  ib_uverbs_qp_dest path{.flow_label = address.grh.flow_label,
                         .dlid = address.dlid,
                         .sgid_index = address.grh.sgid_index,
                         .hop_limit = address.grh.hop_limit,
                         .traffic_class = address.grh.traffic_class,
                         .sl = address.sl,
                         .is_global = address.is_global,
                         .port_num = address.port_num};
  std::ranges::copy(address.grh.dgid.raw, std::begin(path.dgid));
  return path;
}

// As the kernel derives it. Without a flow label it makes one from both QPs' numbers.
std::uint16_t source_port_for(std::uint32_t label, const Qp& qp) {
  if (label == 0) {
    std::uint64_t product = std::uint64_t{qp.number} * qp.attributes.dest_qp_num;
    product ^= product >> 20U;
    label = (product ^ product >> 40U) & 0xfffffU;
  }
  return static_cast<std::uint16_t>(0xc000U | ((label & 0x3fffU) ^ label >> 14U));
}

// Only the extended command has the driver's part, which begins with these flags.
bool asks_for_ooo_dp(const Command& command) {
  return command.has(UVERBS_ATTR_UHW_IN) &&
         (command.in<std::uint32_t>(UVERBS_ATTR_UHW_IN) & 1U) != 0;
}

}  // namespace

// Like the kernel's, this method does not take the cross-channel flags; only the command does.
void Driver::create_qp_by_method(Context& context, const Command& command) {
  const auto word = [&](std::uint16_t id) { return static_cast<std::uint32_t>(command.value(id)); };
  const std::uint32_t flags = word(UVERBS_ATTR_CREATE_QP_FLAGS);
  if ((flags & ~std::uint32_t{IB_UVERBS_QP_CREATE_SQ_SIG_ALL}) != 0) refuse(EINVAL);
  const auto caps = command.in<ib_uverbs_qp_cap>(UVERBS_ATTR_CREATE_QP_CAP);
  const std::uint32_t handle = create_qp(
      context, command,
      {.user_handle = command.value(UVERBS_ATTR_CREATE_QP_USER_HANDLE),
       .pd_handle = word(UVERBS_ATTR_CREATE_QP_PD_HANDLE),
       .send_cq_handle = word(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE),
       .recv_cq_handle = word(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE),
       .srq_handle = word(UVERBS_ATTR_CREATE_QP_SRQ_HANDLE),
       .max_recv_wr = caps.max_recv_wr,
       .max_recv_sge = caps.max_recv_sge,
       .sq_sig_all = static_cast<std::uint8_t>(flags != 0),
       .qp_type = static_cast<std::uint8_t>(word(UVERBS_ATTR_CREATE_QP_TYPE)),
       .is_srq = static_cast<std::uint8_t>(command.has(UVERBS_ATTR_CREATE_QP_SRQ_HANDLE))});
  command.out_handle(UVERBS_ATTR_CREATE_QP_HANDLE, handle);
  command.out(UVERBS_ATTR_CREATE_QP_RESP_CAP, caps);
  command.out(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, context.qps.at(handle).number);
}

void Driver::create_qp_by_command(Context& context, const Command& command) {
  const auto request = command.in<ib_uverbs_ex_create_qp>(UVERBS_ATTR_CORE_IN);
  if ((request.create_flags & ~(cross_channel_flag | managed_send_flag)) != 0) refuse(EOPNOTSUPP);
  const std::uint32_t handle = create_qp(context, command, request);
  command.out(UVERBS_ATTR_CORE_OUT,
              ib_uverbs_ex_create_qp_resp{.base = {.qp_handle = handle,
                                                   .qpn = context.qps.at(handle).number,
                                                   .max_send_wr = request.max_send_wr,
                                                   .max_recv_wr = request.max_recv_wr,
                                                   .max_send_sge = request.max_send_sge,
                                                   .max_recv_sge = request.max_recv_sge,
                                                   .max_inline_data = request.max_inline_data},
                                          .response_length = sizeof(ib_uverbs_ex_create_qp_resp)});
}

std::uint32_t Driver::create_qp(Context& context, const Command& command,
                                const ib_uverbs_ex_create_qp& request) {
  const auto type = static_cast<ibv_qp_type>(request.qp_type);
  const bool receives = type == IBV_QPT_RC || type == IBV_QPT_UD;
  if (!receives && type != IBV_QPT_XRC_SEND && type != IBV_QPT_XRC_RECV) refuse(EOPNOTSUPP);
  const bool sends = type != IBV_QPT_XRC_RECV;
  if (sends && !context.pds.contains(request.pd_handle)) refuse(EINVAL);
  const auto rings = command.in<mlx5_ib_create_qp>(UVERBS_ATTR_UHW_IN);
  const std::uint32_t receive_slot_bytes = 1U << (rings.rq_wqe_shift & 15U);
  Qp qp{
      .context = &context,

      .user_handle = request.user_handle,
      .user_index = rings.uidx,
      .type = type,
      .pd = request.pd_handle,
      .send_cq = sends ? &object_at(context.cqs, request.send_cq_handle) : nullptr,
      .receive_cq = receives ? &object_at(context.cqs, request.recv_cq_handle) : nullptr,
      .create_flags = request.create_flags,
      .doorbell_page = rings.bfreg_index,
      .record_address = rings.db_addr,
      .receive_ring_address = rings.buf_addr,
      .receive_slots = rings.rq_wqe_count,
      .receive_slot_bytes = receive_slot_bytes,
      .send_ring_address = rings.buf_addr + std::uint64_t{rings.rq_wqe_count} * receive_slot_bytes,
      .send_blocks = rings.sq_wqe_count};
  qp.attributes.cap.max_recv_sge = request.max_recv_sge;
  qp.signals_all = request.sq_sig_all != 0;
  command.out(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_qp_resp{});
  if (receives && request.is_srq != 0)
    qp.shared_queue = &object_at(context.shared_queues, request.srq_handle);
  return add_qp(std::move(qp)).handle;
}

Qp& Driver::add_qp(Qp qp) {
  Context& context = *qp.context;
  qp.number = next_qp_number_++;
  qp.is_on_ethernet = port_.is_roce();
  const std::uint32_t handle = qp.handle = allocate_handle(context);
  for (Cq* cq : {qp.send_cq, qp.receive_cq}) {
    if (cq != nullptr) ++cq->queues;
  }
  Qp& added = context.qps.emplace(handle, std::move(qp)).first->second;
  engine_.add(added);
  return added;
}

void Driver::modify_qp(Context& context, const Command& command) {
  const auto request = command.in<ib_uverbs_modify_qp>(UVERBS_ATTR_CORE_IN);
  Qp& qp = object_at(context.qps, request.qp_handle);
  const auto sets = [&](std::uint32_t mask) { return (request.attr_mask & mask) == mask; };
  const auto next = sets(IBV_QP_STATE) ? static_cast<ibv_qp_state>(request.qp_state) : qp.state();
  const auto required = required_for(qp, next);
  if (sets(IBV_QP_RATE_LIMIT)) refuse(EOPNOTSUPP);
  if (!required || !sets(*required) || (sets(IBV_QP_PORT) && request.port_num != 1) ||
      (sets(IBV_QP_PATH_MTU) &&
       (request.path_mtu < IBV_MTU_256 || request.path_mtu > IBV_MTU_4096))) {
    refuse(EINVAL);
  }

  ibv_qp_attr& held = qp.attributes;
  if (sets(IBV_QP_DEST_QPN)) held.dest_qp_num = request.dest_qp_num;
  if (sets(IBV_QP_AV)) lead(qp, request.dest, source_port_for(request.dest.flow_label, qp));
  qp.places_out_of_order |= asks_for_ooo_dp(command);
  if (sets(IBV_QP_PORT)) held.port_num = request.port_num;
  if (sets(IBV_QP_ACCESS_FLAGS)) held.qp_access_flags = request.qp_access_flags;
  if (sets(IBV_QP_PATH_MTU)) held.path_mtu = static_cast<ibv_mtu>(request.path_mtu);
  if (sets(IBV_QP_QKEY)) held.qkey = request.qkey;
  if (sets(IBV_QP_MAX_DEST_RD_ATOMIC)) held.max_dest_rd_atomic = request.max_dest_rd_atomic;
  if (sets(IBV_QP_MAX_QP_RD_ATOMIC)) held.max_rd_atomic = request.max_rd_atomic;
  if (sets(IBV_QP_MIN_RNR_TIMER)) held.min_rnr_timer = request.min_rnr_timer;
  if (sets(IBV_QP_TIMEOUT)) held.timeout = request.timeout;
  if (sets(IBV_QP_RETRY_CNT)) held.retry_cnt = request.retry_cnt;
  if (sets(IBV_QP_RNR_RETRY)) held.rnr_retry = request.rnr_retry;
  enter(qp, next);
}

void Driver::lead(Qp& qp, const ib_uverbs_qp_dest& path, std::uint16_t source_port) {
  qp.distance = port_.distance_to(path);
  qp.attributes.ah_attr = address_from(path);
  qp.source_port = port_.is_roce() ? source_port : 0;
  if (qp.attributes.dest_qp_num != qp.number)
    engine_.note_path({path.sl, path.traffic_class, qp.source_port});
}

void Driver::enter(Qp& qp, ibv_qp_state state) {
  if (features_.bond && qp.state() == IBV_QPS_RESET && state == IBV_QPS_INIT)
    qp.link = next_link(*qp.context);
  engine_.change_state(qp, state);
}

// A context's QPs take the links in turn. Each process starts on the next link, not each context,
// because the far ends that share this port stand for other hosts.
std::uint32_t Driver::next_link(Context& context) {
  const std::size_t first =
      first_links_.try_emplace(context.process, first_links_.size()).first->second;
  return static_cast<std::uint32_t>((first + context.pinned_qps++) % bond_links);
}

void Driver::query_qp(Context& context, const Command& command) {
  const Qp& qp =
      object_at(context.qps, command.in<ib_uverbs_query_qp>(UVERBS_ATTR_CORE_IN).qp_handle);
  const ibv_qp_attr& held = qp.attributes;
  command.out(UVERBS_ATTR_CORE_OUT,
              ib_uverbs_query_qp_resp{.dest = path_from(held.ah_attr),
                                      .max_recv_wr = qp.receive_slots,
                                      .max_recv_sge = held.cap.max_recv_sge,
                                      .dest_qp_num = held.dest_qp_num,
                                      .qp_access_flags = held.qp_access_flags,
                                      .qp_state = static_cast<std::uint8_t>(qp.state()),
                                      .cur_qp_state = static_cast<std::uint8_t>(qp.state()),
                                      .path_mtu = static_cast<std::uint8_t>(held.path_mtu),
                                      .max_rd_atomic = held.max_rd_atomic,
                                      .max_dest_rd_atomic = held.max_dest_rd_atomic,
                                      .min_rnr_timer = held.min_rnr_timer,
                                      .port_num = held.port_num,
                                      .timeout = held.timeout,
                                      .retry_cnt = held.retry_cnt,
                                      .rnr_retry = held.rnr_retry,
                                      .sq_sig_all = static_cast<std::uint8_t>(qp.signals_all)});
}

void Driver::destroy_qp(Context& context, const Command& command) {
  const std::uint32_t handle = command.in<ib_uverbs_destroy_qp>(UVERBS_ATTR_CORE_IN).qp_handle;
  Qp& qp = object_at(context.qps, handle);
  ib_uverbs_destroy_qp_resp response{qp.async_events};
  if (qp.async_events > 0) response.events_reported -= context.async_events.revoke(qp.user_handle);
  command.out(UVERBS_ATTR_CORE_OUT, response);
  erase(qp);
}

void Driver::erase(Qp& qp) {
  engine_.remove(qp);
  for (Cq* cq : {qp.send_cq, qp.receive_cq}) {
    if (cq != nullptr) --cq->queues;
  }
  qp.context->free_handles.insert(qp.handle);
  qp.context->qps.erase(std::uint32_t{qp.handle});
}

}  // namespace perf_shim::nic
