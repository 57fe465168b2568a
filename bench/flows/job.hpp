// What the cases share: a job's device and memory, and its requests.
#pragma once

#include <chrono>

#include "tool/rig/rig.hpp"

namespace bench {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Job {
  static constexpr std::size_t kib = 1024;
  static constexpr std::size_t longest_bytes = 1024 * kib;

  explicit Job(rig::Side side = rig::Side::near) : host(side) {}
  explicit Job(const std::string& device) : host(device, -1) {}

  [[nodiscard]] rig::Connection connect(ibv_cq* cq, std::uint32_t depth) const {
    return {host, cq, host, cq, {.depth = depth, .sges = 1, .receives = 4}};
  }

  // A signalled request, whose wr_id is the QP's number.
  void post(ibv_qp* qp, ibv_wr_opcode opcode, std::size_t length_bytes, const Job& peer) const {
    ibv_sge sge = source.sge(0, length_bytes);
    ibv_send_wr wr{.wr_id = qp->qp_num,
                   .sg_list = &sge,
                   .num_sge = 1,
                   .opcode = opcode,
                   .send_flags = IBV_SEND_SIGNALED,
                   .wr = {.rdma = {peer.target.address(), peer.target.region->rkey}}};
    ibv_send_wr* bad_wr = nullptr;
    rig::require(ibv_post_send(qp, &wr, &bad_wr) == 0, "cannot post");
  }

  void write(ibv_qp* qp, std::size_t length_bytes) const {
    post(qp, IBV_WR_RDMA_WRITE, length_bytes, *this);
  }

  rig::Host host;
  rig::Buffer source{host, longest_bytes};
  rig::Buffer target{host, longest_bytes};
};

// Returns how many completions there were. All must be good.
inline std::size_t poll_good(ibv_cq* cq, std::span<ibv_wc> completions) {
  const int polled = ibv_poll_cq(cq, static_cast<int>(completions.size()), completions.data());
  rig::require(polled >= 0, "polling failed");
  for (const ibv_wc& wc : completions.first(static_cast<std::size_t>(polled)))
    rig::require(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
  return static_cast<std::size_t>(polled);
}

}  // namespace bench
