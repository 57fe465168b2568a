#include "endpoint.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

namespace client {
namespace {

constexpr int all_access =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

template <class T>
T* created(T* object) {
  expect(object != nullptr, "a verbs object is created");
  return object;
}

ibv_context* open_first_device(const Verbs& verbs) {
  ibv_device** list = created(verbs.get_device_list(nullptr));
  ibv_context* context = created(verbs.open_device(created(list[0])));
  verbs.free_device_list(list);
  return context;
}

std::uint8_t byte_at(std::size_t offset, std::uint64_t seed) {
  const std::uint64_t mixed = (offset + (seed << 32U) + 1) * 0x9e3779b97f4a7c15U;
  return static_cast<std::uint8_t>(mixed >> 56U);
}

}  // namespace

Verbs look_up_verbs(void* library, void* (*find)(void*, const char*)) {
  expect(library != nullptr, "libibverbs is loaded");
  Verbs verbs{};
#define CLIENT_FIND(name)                                                           \
  verbs.name = reinterpret_cast<decltype(verbs.name)>(find(library, "ibv_" #name)); \
  expect(verbs.name != nullptr, "ibv_" #name " is found");
  CLIENT_VERBS(CLIENT_FIND)
  return verbs;
}

void fail(const char* what) {
  std::fprintf(stderr, "%s: expected that %s\n", program_invocation_short_name, what);
  _exit(1);
}

void relax() { sched_yield(); }

void fill(std::span<std::uint8_t> bytes, std::uint64_t seed) {
  for (std::size_t offset = 0; offset < bytes.size(); ++offset)
    bytes[offset] = byte_at(offset, seed);
}

// From the end, which is what arrives last.
bool is_filled(std::span<const std::uint8_t> bytes, std::uint64_t seed) {
  for (std::size_t offset = bytes.size(); offset-- > 0;) {
    if (bytes[offset] != byte_at(offset, seed)) return false;
  }
  return true;
}

Node::Node(const Verbs& table, std::size_t buffer_bytes)
    : verbs(table),
      buffer(buffer_bytes),
      context(open_first_device(verbs)),
      pd(created(verbs.alloc_pd(context))),
      region(created(verbs.reg_mr(pd, buffer.data(), buffer_bytes, all_access))) {}

Node::~Node() {
  destroy_queues();
  expect(
      verbs.dereg_mr(region) == 0 && verbs.dealloc_pd(pd) == 0 && verbs.close_device(context) == 0,
      "the device is closed");
}

void Node::destroy_queues() {
  for (ibv_qp* qp : qps) expect(verbs.destroy_qp(qp) == 0, "a QP is destroyed");
  for (ibv_cq* cq : cqs) {
    expect(poll(cq, 1).empty(), "no completion is left over");
    expect(verbs.destroy_cq(cq) == 0, "a CQ is destroyed");
  }
  qps.clear();
  cqs.clear();
}

ibv_cq* Node::make_cq(int entries, ibv_comp_channel* channel) {
  return cqs.emplace_back(created(verbs.create_cq(context, entries, this, channel, 0)));
}

ibv_qp* Node::make_qp(ibv_cq* cq, const ibv_qp_cap& caps) {
  ibv_qp_init_attr attributes{.send_cq = cq, .recv_cq = cq, .cap = caps, .qp_type = IBV_QPT_RC};
  return qps.emplace_back(created(verbs.create_qp(pd, &attributes)));
}

void Node::connect(ibv_qp* qp, const ibv_qp* peer, std::uint8_t reads,
                   std::uint8_t rnr_retry) const {
  ibv_port_attr port{};
  expect(verbs.query_port(context, 1, reinterpret_cast<_compat_ibv_port_attr*>(&port)) == 0,
         "the port is queried");
  ibv_qp_attr attributes{.path_mtu = IBV_MTU_4096,
                         .dest_qp_num = peer->qp_num,
                         .qp_access_flags = all_access,
                         .ah_attr = {.dlid = port.lid, .port_num = 1},
                         .max_rd_atomic = reads,
                         .max_dest_rd_atomic = reads,
                         .min_rnr_timer = 12,
                         .port_num = 1,
                         .timeout = 20,
                         .retry_cnt = 7,
                         .rnr_retry = rnr_retry};
  if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
    ibv_global_route& route = attributes.ah_attr.grh;
    route = {.sgid_index = 1, .hop_limit = 1};
    attributes.ah_attr.is_global = 1;
    expect(verbs.query_gid(context, 1, route.sgid_index, &route.dgid) == 0, "the port has a GID");
  }
  const auto step = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    expect(verbs.modify_qp(qp, &attributes, IBV_QP_STATE | mask) == 0, "a QP is connected");
  };
  step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  step(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC);
}

void Node::move_to(ibv_qp* qp, ibv_qp_state state) const {
  ibv_qp_attr attributes{.qp_state = state};
  expect(verbs.modify_qp(qp, &attributes, IBV_QP_STATE) == 0, "a QP changes its state");
}

ibv_send_wr Node::as_target(ibv_wr_opcode opcode, std::size_t offset,
                            std::span<ibv_sge> local) const {
  ibv_send_wr request{
      .sg_list = local.data(), .num_sge = static_cast<int>(local.size()), .opcode = opcode};
  request.wr.rdma = {sge(offset, 0).addr, region->rkey};
  return request;
}

void post(ibv_qp* qp, std::span<ibv_send_wr> requests) {
  for (ibv_send_wr& request : requests) {
    request.next = &request != &requests.back() ? &request + 1 : nullptr;
  }
  ibv_send_wr* refused = nullptr;
  expect(ibv_post_send(qp, requests.data(), &refused) == 0, "a chain is posted whole");
  for (ibv_send_wr& request : requests) {
    std::fill_n(request.sg_list, request.num_sge, ibv_sge{});
    request = {};
  }
}

void post_receive(ibv_qp* qp, std::uint64_t wr_id, std::span<ibv_sge> list) {
  ibv_recv_wr request{
      .wr_id = wr_id, .sg_list = list.data(), .num_sge = static_cast<int>(list.size())};
  ibv_recv_wr* refused = nullptr;
  expect(ibv_post_recv(qp, &request, &refused) == 0, "a receive is posted");
}

std::vector<ibv_wc> poll(ibv_cq* cq, int limit) {
  std::vector<ibv_wc> completions(static_cast<std::size_t>(limit));
  const int count = ibv_poll_cq(cq, limit, completions.data());
  expect(count >= 0, "a CQ is polled");
  completions.resize(static_cast<std::size_t>(count));
  return completions;
}

}  // namespace client
