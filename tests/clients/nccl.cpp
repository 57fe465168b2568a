// usage: nccl-pattern [adaptive]
// NCCL's IB transport. The receiver writes a clear-to-send record, which the sender finds by
// reading memory and answers with one WRITE_WITH_IMM; with adaptive routing, with an unsignalled
// WRITE and an empty WRITE_WITH_IMM. Prints how many receives had too small a byte_len.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "endpoint.hpp"

namespace client {
namespace {

constexpr std::uint64_t messages = 300;  // more than the ring of records holds
constexpr std::uint64_t ring_records = 256;
constexpr std::uint64_t steps = 8;
constexpr std::size_t step_bytes = 512 << 10;
constexpr std::size_t ring_offset = steps * step_bytes;
constexpr std::size_t record_bytes = sizeof(std::uint64_t);
constexpr std::size_t buffer_bytes = ring_offset + (ring_records + 1) * record_bytes;
constexpr std::uint64_t record_id = ~std::uint64_t{0};
constexpr ibv_qp_cap caps{512, 256, 1, 1, 0};

std::size_t step_offset(std::uint64_t message) { return message % steps * step_bytes; }
std::size_t record_offset(std::uint64_t message) {
  return ring_offset + message % ring_records * record_bytes;
}

std::size_t size_of(std::uint64_t message) {
  constexpr std::array<std::size_t, 5> sizes{step_bytes, 128 << 10, 100'003, 16, 0};
  return sizes[message % sizes.size()];
}

Verbs load() {
  const char* chosen = std::getenv("NCCL_IBVERBS_LIB");
  return look_up_verbs(
      dlopen(chosen != nullptr ? chosen : "libibverbs.so.1", RTLD_NOW),
      [](void* library, const char* name) { return dlvsym(library, name, "IBVERBS_1.1"); });
}

void send_all(Node& node, ibv_qp* qp, const Node& peer, bool is_adaptive) {
  std::uint64_t completed = 0;
  const auto test_until = [&](std::uint64_t count) {
    for (; completed < count; relax()) {
      for (const ibv_wc& completion : poll(qp->send_cq, 4)) {
        expect(completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_RDMA_WRITE &&
                   completion.wr_id == completed++,
               "sends complete once each, in order");
      }
    }
  };
  for (std::uint64_t message = 0; message < messages; ++message) {
    // With no verbs call, so earlier messages must move by themselves.
    const std::atomic_ref record(
        *reinterpret_cast<std::uint64_t*>(&node.buffer[record_offset(message)]));
    while (record != message + 1) relax();
    if (message >= steps) test_until(message - steps + 1);

    const std::size_t size = size_of(message);
    fill(node.part(step_offset(message), size), message);
    ibv_sge payload = node.sge(step_offset(message), size);
    std::vector chain{peer.as_target(IBV_WR_RDMA_WRITE, step_offset(message),
                                     std::span(&payload, size > 0 ? 1U : 0U))};
    if (is_adaptive && size > 8192) chain.emplace_back();
    chain.back().wr_id = message;
    chain.back().opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    chain.back().send_flags = IBV_SEND_SIGNALED;
    chain.back().imm_data = static_cast<std::uint32_t>(size);
    post(qp, chain);
  }
  test_until(messages);
}

class Receiver {
 public:
  Receiver(Node& node, ibv_qp* qp, const Node& peer) : node_(node), qp_(qp), peer_(peer) {
    node.connect(flush_qp_, flush_qp_, 1);
  }

  // Returns the number of short byte_lens.
  int receive_all() {
    for (std::uint64_t message = 0; message < steps; ++message) clear_to_send(message);
    for (; received_ < messages || awaited_ > 0; relax()) {
      for (const ibv_wc& completion : poll(qp_->recv_cq, 4)) {
        expect(completion.status == IBV_WC_SUCCESS, "the receiver's requests succeed");
        if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
          take(completion);
        } else {
          expect(completion.wr_id == record_id && awaited_-- > 0,
                 "only signalled requests complete");
        }
      }
    }
    return short_lengths_;
  }

 private:
  void clear_to_send(std::uint64_t message) {
    post_receive(qp_, message);
    const std::uint64_t record = message + 1;
    std::memcpy(&node_.buffer[record_offset(message)], &record, record_bytes);
    ibv_sge source = node_.sge(record_offset(message), record_bytes);
    post_own(qp_, peer_.as_target(IBV_WR_RDMA_WRITE, record_offset(message), {&source, 1}),
             message % ring_records == 0);
  }

  void take(const ibv_wc& completion) {
    const std::uint64_t message = received_++;
    const std::size_t size = size_of(message);
    expect(completion.wr_id == message && completion.imm_data == size, "messages come in order");
    expect(is_filled(node_.part(step_offset(message), size), message),
           "data precedes its immediate");
    if (completion.byte_len != size && completion.byte_len != 0) {
      ++short_lengths_;
      expect((node_.sge(step_offset(message), 0).addr + size - completion.byte_len) % 128 == 0,
             "a cut falls on a 128-byte boundary");
    }
    // The GPU's flush.
    ibv_sge sink = node_.sge(buffer_bytes - 1, 1);
    post_own(flush_qp_, node_.as_target(IBV_WR_RDMA_READ, step_offset(message), {&sink, 1}), true);
    if (message + steps < messages) clear_to_send(message + steps);
  }

  void post_own(ibv_qp* qp, ibv_send_wr request, bool is_signalled) {
    request.wr_id = record_id;
    request.send_flags = is_signalled ? IBV_SEND_SIGNALED : 0;
    awaited_ += is_signalled ? 1 : 0;
    post(qp, {&request, 1});
  }

  Node& node_;
  ibv_qp* qp_;
  const Node& peer_;
  ibv_qp* flush_qp_ = node_.make_qp(qp_->recv_cq, caps);
  std::uint64_t received_ = 0;
  int awaited_ = 0;
  int short_lengths_ = 0;
};

void run(bool is_adaptive) {
  const Verbs verbs = load();
  Node sender(verbs, buffer_bytes);
  Node receiver(verbs, buffer_bytes);
  ibv_qp* sending = sender.make_qp(sender.make_cq(256), caps);
  ibv_qp* receiving = receiver.make_qp(receiver.make_cq(512), caps);
  sender.connect(sending, receiving, 1);
  receiver.connect(receiving, sending, 1);

  const std::jthread proxy([&] { send_all(sender, sending, receiver, is_adaptive); });
  std::printf("%d\n", Receiver(receiver, receiving, sender).receive_all());
}

}  // namespace
}  // namespace client

int main(int count, char** /*arguments*/) { client::run(count > 1); }
