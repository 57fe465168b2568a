// What the clients share. Unlike the rig, it calls libibverbs only through a table, so that each
// client can load the library in its own way. Both ends of a connection are in one process.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

// clang-format off
#define CLIENT_VERBS(X)                                                                           \
  X(get_device_list) X(free_device_list) X(open_device) X(close_device) X(query_port) X(alloc_pd) \
  X(dealloc_pd) X(reg_mr) X(dereg_mr) X(create_cq) X(destroy_cq) X(create_qp) X(modify_qp)        \
  X(destroy_qp) X(query_gid)
// clang-format on

namespace client {

struct Verbs {
#define CLIENT_MEMBER(name) decltype(&::ibv_##name) name;
  CLIENT_VERBS(CLIENT_MEMBER)
#undef CLIENT_MEMBER
};

// `find` takes a name and returns a function.
Verbs look_up_verbs(void* library, void* (*find)(void* library, const char* name));

[[noreturn]] void fail(const char* what);

inline void expect(bool condition, const char* what) {
  if (!condition) fail(what);
}

// Between two polls. The machine may have fewer cores than we have threads.
void relax();

void fill(std::span<std::uint8_t> bytes, std::uint64_t seed);
bool is_filled(std::span<const std::uint8_t> bytes, std::uint64_t seed);

// The first device, with one registered buffer.
struct Node {
  Node(const Verbs& table, std::size_t buffer_bytes);
  Node(const Node&) = delete;
  ~Node();

  ibv_cq* make_cq(int entries, ibv_comp_channel* channel = nullptr);
  ibv_qp* make_qp(ibv_cq* cq, const ibv_qp_cap& caps);
  void connect(ibv_qp* qp, const ibv_qp* peer, std::uint8_t reads,
               std::uint8_t rnr_retry = 7) const;
  void move_to(ibv_qp* qp, ibv_qp_state state) const;
  void destroy_queues();

  std::span<std::uint8_t> part(std::size_t offset, std::size_t length) {
    return std::span(buffer).subspan(offset, length);
  }
  [[nodiscard]] ibv_sge sge(std::size_t offset, std::size_t length) const {
    return {reinterpret_cast<std::uintptr_t>(buffer.data()) + offset,
            static_cast<std::uint32_t>(length), region->lkey};
  }
  // A request whose remote end is in this node's buffer.
  [[nodiscard]] ibv_send_wr as_target(ibv_wr_opcode opcode, std::size_t offset,
                                      std::span<ibv_sge> local) const;

  Verbs verbs;
  std::vector<std::uint8_t> buffer;
  ibv_context* context;
  ibv_pd* pd;
  ibv_mr* region;
  std::vector<ibv_cq*> cqs;
  std::vector<ibv_qp*> qps;
};

// As one chain. The requests and their lists are then overwritten, as applications reuse them.
void post(ibv_qp* qp, std::span<ibv_send_wr> requests);
void post_receive(ibv_qp* qp, std::uint64_t wr_id, std::span<ibv_sge> list = {});

// Up to `limit` completions, whatever their status.
std::vector<ibv_wc> poll(ibv_cq* cq, int limit);

}  // namespace client

// In linked.cpp, which refers to libibverbs' symbols.
extern "C" void link_verbs(client::Verbs& verbs);
