// An ordinary verbs application's objects. It knows nothing of the shim, so that the same program
// can run with and without it. Set-up failures throw.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace rig {

struct Deleter {
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* pd) const { ibv_dealloc_pd(pd); }
  void operator()(ibv_mr* mr) const { ibv_dereg_mr(mr); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* cq) const { ibv_destroy_cq(cq); }
  void operator()(ibv_srq* srq) const { ibv_destroy_srq(srq); }
  void operator()(ibv_qp* qp) const { ibv_destroy_qp(qp); }
};

template <class T>
using Owned = std::unique_ptr<T, Deleter>;

void require(bool condition, const char* what);

template <class T>
Owned<T> own(T* object) {
  require(object != nullptr, "cannot create a verbs object");
  return Owned<T>(object);
}

// With two devices, as in the Soft-RoCE guest, each side has its own.
enum class Side : std::uint8_t { near, far };

struct Host {
  explicit Host(Side side);
  // No name means the first device, and a negative index the best GID.
  Host(const std::string& device, int gid_index);

  [[nodiscard]] Owned<ibv_cq> make_cq(int entries, ibv_comp_channel* channel = nullptr) const;
  [[nodiscard]] Owned<ibv_cq> make_extended_cq(int entries,
                                               ibv_comp_channel* channel = nullptr) const;
  [[nodiscard]] bool is_soft_roce() const;
  [[nodiscard]] double link_gbps() const;

  Owned<ibv_context> context;
  Owned<ibv_pd> pd;
  ibv_port_attr port{};
  ibv_ah_attr address{};
};

// Registered memory with an unregistered margin after it.
struct Buffer {
  static constexpr std::size_t margin_bytes = 4096;

  Buffer(const Host& host, std::size_t size);

  void fill(std::uint64_t seed);
  [[nodiscard]] std::uint64_t address(std::size_t offset = 0) const {
    return reinterpret_cast<std::uintptr_t>(bytes.data()) + offset;
  }
  [[nodiscard]] ibv_sge sge(std::size_t offset, std::size_t length) const {
    return {address(offset), static_cast<std::uint32_t>(length), region->lkey};
  }
  [[nodiscard]] std::span<const std::uint8_t> part(std::size_t offset, std::size_t length) const {
    return std::span(bytes).subspan(offset, length);
  }

  std::vector<std::uint8_t> bytes;
  Owned<ibv_mr> region;
};

struct QpOptions {
  std::uint32_t depth = 16;
  std::uint32_t sges = 4;
  std::uint32_t receives = 256;
  bool signal_all = false;
  std::uint8_t reads = 4;
  bool has_builders = false;  // the ibv_wr_* calls
  std::uint8_t timeout_code = 20;
};

// Two RC QPs that are connected to each other.
struct Connection {
  Connection(const Host& near_host, ibv_cq* near_cq, const Host& far_host, ibv_cq* far_cq,
             const QpOptions& chosen = {});

  void reconnect() const;

  QpOptions options;
  ibv_ah_attr near_address;
  ibv_ah_attr far_address;
  ibv_qp_cap caps{};  // of the near QP, as granted
  Owned<ibv_qp> far;
  Owned<ibv_qp> near;
};

void connect(ibv_qp* qp, std::uint32_t peer_number, const ibv_ah_attr& address, std::uint8_t reads,
             ibv_mtu mtu = IBV_MTU_4096, std::uint8_t timeout_code = 20);
void move_to(ibv_qp* qp, ibv_qp_state state);
// A signalled WRITE, to `offset` in the target.
void post_write(ibv_qp* qp, std::uint64_t wr_id, ibv_sge source, const Buffer& target,
                std::size_t offset = 0);
void post_receive(ibv_qp* qp, std::uint64_t wr_id, ibv_sge sge);

// Makes the ibv_wr_* calls for a chain, from ibv_wr_start up to ibv_wr_complete or ibv_wr_abort.
ibv_qp_ex* build(ibv_qp* qp, const ibv_send_wr* chain);
// ibv_poll_cq by way of ibv_start_poll, for an extended CQ.
int poll_extended(ibv_cq* cq, int capacity, ibv_wc* completions);

// Polls until `count` completions have come, or throws after a minute.
std::vector<ibv_wc> collect(ibv_cq* cq, std::size_t count,
                            int (*poll)(ibv_cq*, int, ibv_wc*) = ibv_poll_cq);

}  // namespace rig
