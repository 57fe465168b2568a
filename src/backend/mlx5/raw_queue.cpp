#include "perf_shim/backend/mlx5/raw_queue.hpp"

#include <atomic>
#include <cerrno>
#include <stdexcept>

namespace perf_shim::mlx5 {
namespace {

// Any address of the device's own will do.
ibv_ah_attr own_address(ibv_context* context) {
  ibv_device_attr device{};
  real_verbs().query_device(context, &device);
  for (std::uint8_t port = 1; port <= device.phys_port_cnt && port != 0; ++port) {
    const ibv_port_attr attributes = query_port(context, port);
    if (attributes.state != IBV_PORT_ACTIVE) continue;
    ibv_ah_attr address{.dlid = attributes.lid, .port_num = port};
    const bool needs_grh = attributes.link_layer == IBV_LINK_LAYER_ETHERNET ||
                           (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
    if (!needs_grh && attributes.lid != 0) return address;
    for (int index = 0; index < std::min(attributes.gid_tbl_len, 256); ++index) {
      ibv_gid& gid = address.grh.dgid;
      if (real_verbs().query_gid(context, port, index, &gid) != 0) continue;
      if (gid.global.interface_id == 0) continue;
      address.is_global = 1;
      address.grh.sgid_index = static_cast<std::uint8_t>(index);
      address.grh.hop_limit = 1;
      return address;
    }
  }
  throw std::runtime_error("the device has no active port with an address");
}

void connect_to_itself(ibv_qp* qp) {
  ibv_qp_attr attributes{.path_mtu = IBV_MTU_256,
                         .dest_qp_num = qp->qp_num,
                         .min_rnr_timer = 1,
                         .timeout = 8,
                         .retry_cnt = 3,
                         .rnr_retry = 3};
  attributes.ah_attr = own_address(qp->context);
  attributes.port_num = attributes.ah_attr.port_num;
  const auto move_to = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    check_verb(real_verbs().modify_qp(qp, &attributes, IBV_QP_STATE | mask),
               "cannot connect a private QP");
  };
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_MAX_QP_RD_ATOMIC);
}

}  // namespace

ibv_qp* create_raw_qp(QpRequest& request, std::uint32_t create_flags, DoorbellPage* page) {
  ibv_qp_init_attr_ex& attributes = request.attributes;
  if (!request.has_builders()) {
    attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    // libmlx5 sizes WQEs by the largest operation named here, and a bind is the largest of all.
    attributes.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
                                IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_BIND_MW;
  }
  mlx5dv_qp_init_attr& vendor = request.vendor ? *request.vendor : request.vendor.emplace();
  vendor.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
  vendor.send_ops_flags = MLX5DV_QP_EX_WITH_RAW_WQE;
  if (create_flags != 0) attributes.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
  creation = {.is_ours = true, .added_qp_flags = create_flags};
  Owned<ibv_qp> qp(request.create());
  const Creation made = std::exchange(creation, {});
  if (page != nullptr) *page = made.page;
  if (qp && create_flags != 0 && !made.were_flags_added) {
    qp.reset();
    errno = EOPNOTSUPP;
  }
  return qp.release();
}

RawPoster::RawPoster(ibv_qp* qp)
    : extended_(real_verbs().qp_to_qp_ex(qp)),
      vendor_(real_mlx5dv().qp_ex_from_ibv_qp_ex(extended_)) {}

// libmlx5 takes the wr_id from a field that the application may set at any time. We borrow it, and
// start again if the application has written to it meanwhile.
int RawPoster::post(std::span<const ControlWqe> wqes, std::uint64_t wr_id, std::uint32_t times,
                    const ibv_qp_ex* calls) const {
  if (calls == nullptr) calls = extended_;
  const std::atomic_ref field(extended_->wr_id);
  for (;; calls->wr_abort(extended_)) {
    calls->wr_start(extended_);
    is_posting_raw = true;
    const std::uint64_t borrowed = field.exchange(wr_id);
    for (std::uint32_t left = times; left > 0; --left) {
      for (const ControlWqe& wqe : wqes) mlx5dv_wr_raw_wqe(vendor_, &wqe);
    }
    is_posting_raw = false;
    std::uint64_t expected = wr_id;
    if (field.compare_exchange_strong(expected, borrowed)) return calls->wr_complete(extended_);
  }
}

// Its page is for arming, which we never do.
PrivateCq::PrivateCq(ibv_context* context, std::uint32_t entries, DoorbellPage page) {
  creation = {.is_ours = true, .page = page};
  ibv_cq* made = real_verbs().create_cq(context, static_cast<int>(entries), nullptr, nullptr, 0);
  creation = {};
  cq_ = own(made, "cannot create a private CQ");
  mlx5dv_obj objects{.cq = {.in = cq_.get(), .out = &layout_}};
  if (real_mlx5dv().init_obj(&objects, MLX5DV_OBJ_CQ) != 0) {
    throw std::runtime_error("libmlx5 does not describe its CQs");
  }
}

std::optional<PrivateCq::Entry> PrivateCq::pop() {
  // The last 64 bytes of a slot are the CQE.
  const std::size_t slot_end = std::size_t{popped_ % layout_.cqe_cnt + 1} * layout_.cqe_size;
  auto* cqe = reinterpret_cast<mlx5_err_cqe*>(static_cast<char*>(layout_.buf) + slot_end) - 1;
  const std::uint8_t kind_and_owner = std::atomic_ref(cqe->op_own).load(std::memory_order_acquire);
  const unsigned kind = kind_and_owner >> 4U;
  const bool odd_lap = (popped_ & layout_.cqe_cnt) != 0;
  if (kind == MLX5_CQE_INVALID || ((kind_and_owner & MLX5_CQE_OWNER_MASK) != 0) != odd_lap) {
    return std::nullopt;
  }
  const Entry entry{kind != MLX5_CQE_REQ, cqe->syndrome, cqe->vendor_err_synd,
                    be16toh(cqe->wqe_counter)};
  std::atomic_ref(*layout_.dbrec).store(htobe32(++popped_ & 0xffffffU), std::memory_order_release);
  return entry;
}

Loopback::Loopback(ibv_pd* pd, std::uint32_t create_flags, std::uint32_t depth,
                   std::uint32_t cq_entries, DoorbellPage cq_page)
    : cq_(pd->context, cq_entries, cq_page) {
  QpRequest request{
      .attributes = {
          .send_cq = cq_.get(),
          .recv_cq = cq_.get(),
          .cap = {.max_send_wr = depth, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
          .qp_type = IBV_QPT_RC,
          .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
          .pd = pd,
          .send_ops_flags = IBV_QP_EX_WITH_SEND}};
  qp_ = own(create_raw_qp(request, create_flags, &page_), "cannot create a private QP");
  connect_to_itself(qp_.get());
}

}  // namespace perf_shim::mlx5
