#include "rig.hpp"

#include <sched.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <random>
#include <system_error>

#include "perf_shim/backend/provider.hpp"

namespace rig {
namespace {

constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

Owned<ibv_qp> make_qp(const Host& host, ibv_cq* cq, const QpOptions& options, ibv_qp_cap& caps) {
  ibv_qp_init_attr_ex attributes{.send_cq = cq,
                                 .recv_cq = cq,
                                 .cap = {options.depth, options.receives, options.sges, 1, 64},
                                 .qp_type = IBV_QPT_RC,
                                 .sq_sig_all = options.signal_all ? 1 : 0,
                                 .comp_mask = IBV_QP_INIT_ATTR_PD,
                                 .pd = host.pd.get()};
  if (options.has_builders) {
    attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attributes.send_ops_flags = IBV_QP_EX_WITH_TSO - 1;  // all that come before it
  }
  auto qp = own(ibv_create_qp_ex(host.context.get(), &attributes));
  caps = attributes.cap;
  return qp;
}

using DeviceList = std::unique_ptr<ibv_device*, void (*)(ibv_device**)>;

std::string last_device_name() {
  int count = 0;
  const DeviceList list(ibv_get_device_list(&count), ibv_free_device_list);
  return count > 0 ? ibv_get_device_name(list.get()[count - 1]) : "";
}

Owned<ibv_context> open_device(const std::string& name) {
  int count = 0;
  const DeviceList list(ibv_get_device_list(&count), ibv_free_device_list);
  std::string others;
  for (ibv_device* device : std::span(list.get(), static_cast<std::size_t>(count))) {
    if (name.empty() || name == ibv_get_device_name(device)) return own(ibv_open_device(device));
    others += std::string(others.empty() ? "; there is " : ", ") + ibv_get_device_name(device);
  }
  throw std::runtime_error("there is no RDMA device " + name + others);
}

// RoCEv2 over IPv4 if there is one: it is the one that routers carry.
int best_gid_index(ibv_context* context, int count) {
  for (int index = 0; index < count; ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, 1, static_cast<std::uint32_t>(index), &entry, 0) == 0 &&
        entry.gid_type == IBV_GID_TYPE_ROCE_V2 && entry.gid.global.subnet_prefix == 0) {
      return index;
    }
  }
  return 0;
}

}  // namespace

void connect(ibv_qp* qp, std::uint32_t peer_number, const ibv_ah_attr& address, std::uint8_t reads,
             ibv_mtu mtu, std::uint8_t timeout_code) {
  ibv_qp_attr attributes{.path_mtu = mtu,
                         .dest_qp_num = peer_number,
                         .qp_access_flags = remote_access,
                         .ah_attr = address,
                         .max_rd_atomic = reads,
                         .max_dest_rd_atomic = reads,
                         .min_rnr_timer = 12,
                         .port_num = 1,
                         .timeout = timeout_code,
                         .retry_cnt = 6,  // to Soft-RoCE, seven is for ever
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

void require(bool condition, const char* what) {
  if (!condition) throw std::system_error(errno, std::generic_category(), what);
}

Host::Host(Side side) : Host(side == Side::near ? "" : last_device_name(), -1) {}

Host::Host(const std::string& device, int gid_index)
    : context(open_device(device)), pd(own(ibv_alloc_pd(context.get()))) {
  require(ibv_query_port(context.get(), 1, &port) == 0, "cannot query the port");
  address = {.dlid = port.lid, .port_num = 1};
  if (port.link_layer != IBV_LINK_LAYER_ETHERNET && (port.flags & IBV_QPF_GRH_REQUIRED) == 0)
    return;
  if (gid_index < 0) gid_index = best_gid_index(context.get(), port.gid_tbl_len);
  address.is_global = 1;
  address.grh = {.sgid_index = static_cast<std::uint8_t>(gid_index), .hop_limit = 64};
  require(ibv_query_gid(context.get(), 1, gid_index, &address.grh.dgid) == 0,
          "there is no such GID");
}

bool Host::is_soft_roce() const {
  constexpr std::uint32_t soft_roce_vendor = 0xffffff;
  ibv_device_attr device{};
  require(ibv_query_device(context.get(), &device) == 0, "cannot query the device");
  return device.vendor_id == soft_roce_vendor;
}

double Host::link_gbps() const { return perf_shim::link_gbps(port); }

Owned<ibv_cq> Host::make_cq(int entries, ibv_comp_channel* channel) const {
  return own(ibv_create_cq(context.get(), entries, nullptr, channel, 0));
}

Owned<ibv_cq> Host::make_extended_cq(int entries, ibv_comp_channel* channel) const {
  ibv_cq_init_attr_ex attributes{.cqe = static_cast<std::uint32_t>(entries),
                                 .channel = channel,
                                 .wc_flags = IBV_WC_STANDARD_FLAGS};
  return own(ibv_cq_ex_to_cq(ibv_create_cq_ex(context.get(), &attributes)));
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
  connect(far.get(), near->qp_num, near_address, options.reads, IBV_MTU_4096, options.timeout_code);
  connect(near.get(), far->qp_num, far_address, options.reads, IBV_MTU_4096, options.timeout_code);
}

void move_to(ibv_qp* qp, ibv_qp_state state) {
  ibv_qp_attr attributes{.qp_state = state};
  require(ibv_modify_qp(qp, &attributes, IBV_QP_STATE) == 0, "cannot change a QP's state");
}

void post_write(ibv_qp* qp, std::uint64_t wr_id, ibv_sge source, const Buffer& target,
                std::size_t offset) {
  ibv_send_wr wr{.wr_id = wr_id,
                 .sg_list = &source,
                 .num_sge = 1,
                 .opcode = IBV_WR_RDMA_WRITE,
                 .send_flags = IBV_SEND_SIGNALED,
                 .wr = {.rdma = {target.address(offset), target.region->rkey}}};
  ibv_send_wr* bad_wr = nullptr;
  require(ibv_post_send(qp, &wr, &bad_wr) == 0, "cannot post");
}

void post_receive(ibv_qp* qp, std::uint64_t wr_id, ibv_sge sge) {
  ibv_recv_wr wr{.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* bad_wr = nullptr;
  require(ibv_post_recv(qp, &wr, &bad_wr) == 0, "cannot post a receive");
}

std::vector<ibv_wc> collect(ibv_cq* cq, std::size_t count, int (*poll)(ibv_cq*, int, ibv_wc*)) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  std::vector<ibv_wc> completions(count);
  for (std::size_t got = 0; got < count;) {
    const int polled = poll(cq, static_cast<int>(count - got), &completions[got]);
    require(polled >= 0, "polling failed");
    require(std::chrono::steady_clock::now() < deadline, "a completion never came");
    got += static_cast<std::size_t>(polled);
    if (polled == 0) sched_yield();
  }
  return completions;
}

}  // namespace rig
