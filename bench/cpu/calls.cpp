#include "calls.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>

namespace bench {
namespace {

constexpr std::size_t small_bytes = 16;

void require_success(int polled, const ibv_wc& wc) {
  rig::require(polled == 1 && wc.status == IBV_WC_SUCCESS, "a poll found no good completion");
}

void drain(Sender sender) { require_success(1, rig::collect(sender.cq, 1)[0]); }

}  // namespace

Calls::Calls(const rig::Host& host, Meter& meter, std::size_t longest_bytes)
    : host_(host), meter_(meter), source_(host, longest_bytes), target_(host, longest_bytes) {
  std::ranges::fill(source_.bytes, 1);
}

void Calls::post(Sender sender, int burst, std::size_t length_bytes, std::size_t chain_length) {
  ibv_sge sge = source_.sge(0, length_bytes);
  std::vector chain(chain_length, signalled_write(sge));
  for (ibv_send_wr& wr : chain) {
    wr.send_flags = 0;
    wr.next = &wr == &chain.back() ? nullptr : &wr + 1;
  }
  ibv_send_wr* bad_wr = nullptr;
  const auto call = [qp = sender.qp, first = chain.data(), &bad_wr] {
    return ibv_post_send(qp, first, &bad_wr);
  };
  if (burst > 1) meter_.count(call, burst - 1);
  chain.back().send_flags = IBV_SEND_SIGNALED;
  meter_.count(call);
  rig::require(bad_wr == nullptr, "cannot post");
  meter_.finish(burst);
  drain(sender);
}

void Calls::post_by_builders(Sender sender, int burst) {
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(sender.qp);
  const auto call = [qp, sge = source_.sge(0, small_bytes), rkey = target_.region->rkey,
                     address = target_.address()] {
    ibv_wr_start(qp);
    ibv_wr_rdma_write(qp, rkey, address);
    ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
    return ibv_wr_complete(qp);
  };
  qp->wr_flags = 0;
  if (burst > 1) meter_.count(call, burst - 1);
  qp->wr_flags = IBV_SEND_SIGNALED;
  rig::require(meter_.count(call) == 0, "cannot post");
  meter_.finish(burst);
  drain(sender);
}

void Calls::poll_empty(Sender sender, int burst) {
  ibv_wc wc{};
  const int polled = meter_.count([cq = sender.cq, &wc] { return ibv_poll_cq(cq, 1, &wc); }, burst);
  rig::require(polled == 0, "the CQ was not empty");
  meter_.finish(burst);
}

void Calls::poll_one(Sender sender, int burst) {
  fill_cq(sender, burst);
  ibv_wc wc{};
  const int polled = meter_.count([cq = sender.cq, &wc] { return ibv_poll_cq(cq, 1, &wc); }, burst);
  require_success(polled, wc);
  meter_.finish(burst);
}

void Calls::poll_many(Sender sender) {
  constexpr int count = 16;
  fill_cq(sender, count);
  std::array<ibv_wc, count> completions{};
  const int polled = meter_.count(
      [cq = sender.cq, &completions] { return ibv_poll_cq(cq, count, completions.data()); });
  rig::require(polled == count, "some completions were missing");
  meter_.finish(1);
}

void Calls::poll_empty_extended(Sender sender, int burst) {
  ibv_poll_cq_attr attributes{};
  const auto call = [cq = reinterpret_cast<ibv_cq_ex*>(sender.cq), &attributes] {
    return ibv_start_poll(cq, &attributes);
  };
  rig::require(meter_.count(call, burst) == ENOENT, "the CQ was not empty");
  meter_.finish(burst);
}

void Calls::poll_one_extended(Sender sender, int burst) {
  fill_cq(sender, burst);
  ibv_poll_cq_attr attributes{};
  const auto call = [cq = reinterpret_cast<ibv_cq_ex*>(sender.cq), &attributes] {
    if (ibv_start_poll(cq, &attributes) != 0) return false;
    const bool is_good =
        cq->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(cq) == IBV_WC_RDMA_WRITE;
    ibv_end_poll(cq);
    return is_good;
  };
  rig::require(meter_.count(call, burst), "a poll found no good completion");
  meter_.finish(burst);
}

void Calls::post_and_complete(Sender sender, std::size_t length_bytes) {
  ibv_sge sge = source_.sge(0, length_bytes);
  ibv_send_wr wr = signalled_write(sge);
  ibv_send_wr* bad_wr = nullptr;
  target_.bytes[length_bytes - 1] = 0;
  meter_.count([qp = sender.qp, &wr, &bad_wr] { return ibv_post_send(qp, &wr, &bad_wr); });
  rig::require(bad_wr == nullptr, "cannot post");
  await_completion(length_bytes - 1);
  ibv_wc wc{};
  const int polled = meter_.count([cq = sender.cq, &wc] { return ibv_poll_cq(cq, 1, &wc); });
  require_success(polled, wc);
  meter_.finish(1);
}

ibv_send_wr Calls::signalled_write(ibv_sge& sge) const {
  return {.sg_list = &sge,
          .num_sge = 1,
          .opcode = IBV_WR_RDMA_WRITE,
          .send_flags = IBV_SEND_SIGNALED,
          .wr = {.rdma = {target_.address(), target_.region->rkey}}};
}

void Calls::fill_cq(Sender sender, int completions) {
  ibv_sge sge = source_.sge(0, small_bytes);
  ibv_send_wr wr = signalled_write(sge);
  ibv_send_wr* bad_wr = nullptr;
  target_.bytes[0] = 0;
  for (int left = completions - 1; left >= 0; --left) {
    wr.wr.rdma.remote_addr = target_.address(left == 0 ? 0 : small_bytes);
    rig::require(ibv_post_send(sender.qp, &wr, &bad_wr) == 0, "cannot post");
  }
  await_completion(0);
}

// Without a poll, so that every counted poll finds its CQE.
void Calls::await_completion(std::size_t last_offset) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (std::atomic_ref(target_.bytes[last_offset]).load() == 0) {
    rig::require(std::chrono::steady_clock::now() < deadline, "a WRITE never arrived");
    sched_yield();
  }
  // The emulated NIC does one thing at a time, so it answers only after it has written the CQE.
  ibv_port_attr port{};
  rig::require(ibv_query_port(host_.context.get(), 1, &port) == 0, "cannot query the port");
}

}  // namespace bench
