#include "rig.hpp"

#include <sched.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <random>
#include <system_error>

namespace rig {
namespace {

constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr std::uint8_t ipv4_gid_index = 1;

Owned<ibv_qp> make_qp(const Host& host, ibv_cq* cq, const QpOptions& options, ibv_qp_cap& caps) {
  ibv_qp_init_attr attributes{.send_cq = cq,
                              .recv_cq = cq,
                              .cap = {options.depth, options.receives, options.sges, 1, 64},
                              .qp_type = IBV_QPT_RC,
                              .sq_sig_all = options.signal_all ? 1 : 0};
  auto qp = own(ibv_create_qp(host.pd.get(), &attributes));
  caps = attributes.cap;
  return qp;
}

void connect(ibv_qp* qp, const ibv_qp* peer, const ibv_ah_attr& address, std::uint8_t reads) {
  ibv_qp_attr attributes{.path_mtu = IBV_MTU_4096,
                         .dest_qp_num = peer->qp_num,
                         .qp_access_flags = remote_access,
                         .ah_attr = address,
                         .max_rd_atomic = reads,
                         .max_dest_rd_atomic = reads,
                         .min_rnr_timer = 12,
                         .port_num = 1,
                         .timeout = 18,
                         .retry_cnt = 7,
                         .rnr_retry = 7};
  const auto step = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    require(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask) == 0, "cannot connect a QP");
  };
  step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  step(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC);
}

}  // namespace

void require(bool condition, const char* what) {
  if (!condition) throw std::system_error(errno, std::generic_category(), what);
}

Host::Host(Side side) {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(&count),
                                                                  ibv_free_device_list);
  require(count > 0, "there is no RDMA device");
  context = own(ibv_open_device(list.get()[side == Side::near ? 0 : count - 1]));
  pd = own(ibv_alloc_pd(context.get()));
  ibv_port_attr port{};
  require(ibv_query_port(context.get(), 1, &port) == 0, "cannot query the port");
  address = {.dlid = port.lid, .port_num = 1};
  if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
    address.is_global = 1;
    address.grh = {.sgid_index = ipv4_gid_index, .hop_limit = 1};
    require(ibv_query_gid(context.get(), 1, ipv4_gid_index, &address.grh.dgid) == 0, "no GID");
  }
}

Owned<ibv_cq> Host::make_cq(int entries, ibv_comp_channel* channel) const {
  return own(ibv_create_cq(context.get(), entries, nullptr, channel, 0));
}

Buffer::Buffer(const Host& host, std::size_t size)
    : bytes(size + margin_bytes),
      region(own(ibv_reg_mr(host.pd.get(), bytes.data(), size,
                            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | remote_access))) {}

void Buffer::fill(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  for (std::size_t offset = 0; offset + 8 <= bytes.size(); offset += 8) {
    const std::uint64_t word = random();
    std::memcpy(&bytes[offset], &word, sizeof word);
  }
}

Connection::Connection(const Host& near_host, ibv_cq* near_cq, const Host& far_host, ibv_cq* far_cq,
                       const QpOptions& chosen)
    : options(chosen),
      near_address(near_host.address),
      far_address(far_host.address),
      far(make_qp(far_host, far_cq, options, caps)),
      near(make_qp(near_host, near_cq, options, caps)) {
  reconnect();
}

void Connection::reconnect() const {
  move_to(near.get(), IBV_QPS_RESET);
  move_to(far.get(), IBV_QPS_RESET);
  connect(far.get(), near.get(), near_address, options.reads);
  connect(near.get(), far.get(), far_address, options.reads);
}

void move_to(ibv_qp* qp, ibv_qp_state state) {
  ibv_qp_attr attributes{.qp_state = state};
  require(ibv_modify_qp(qp, &attributes, IBV_QP_STATE) == 0, "cannot change a QP's state");
}

void post_receive(ibv_qp* qp, std::uint64_t wr_id, ibv_sge sge) {
  ibv_recv_wr wr{.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* bad_wr = nullptr;
  require(ibv_post_recv(qp, &wr, &bad_wr) == 0, "cannot post a receive");
}

std::vector<ibv_wc> collect(ibv_cq* cq, std::size_t count) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  std::vector<ibv_wc> completions(count);
  for (std::size_t got = 0; got < count;) {
    const int polled = ibv_poll_cq(cq, static_cast<int>(count - got), &completions[got]);
    require(polled >= 0, "polling failed");
    require(std::chrono::steady_clock::now() < deadline, "a completion never came");
    got += static_cast<std::size_t>(polled);
    if (polled == 0) sched_yield();
  }
  return completions;
}

}  // namespace rig
