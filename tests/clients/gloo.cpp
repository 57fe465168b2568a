// Gloo's ibverbs transport: tiny queues, every request signalled, and a thread that sleeps on the
// completion channel. In each round, both ranks announce their buffer with SEND_WITH_IMM, fill the
// other's with WRITE_WITH_IMM, and fetch a part with READ.
#include <thread>

#include "sleeper.hpp"

namespace client {
namespace {

constexpr std::uint32_t rounds = 12;
constexpr std::uint32_t slots = 6;
constexpr std::size_t slot_bytes = 200'000;
constexpr ibv_qp_cap caps{8, 8, 1, 1, 0};

// The parts of a rank's buffer.
constexpr std::size_t outbox = 0;
constexpr std::size_t inbox = slots * slot_bytes;
constexpr std::size_t exposed = 2 * inbox;
constexpr std::size_t fetched = exposed + slot_bytes;
constexpr std::size_t notice = fetched + slot_bytes;
constexpr std::size_t notice_bytes = 32;

struct Rank {
  Rank(const Verbs& verbs, std::uint64_t own_seed)
      : node(verbs, notice + 2 * notice_bytes), seed(own_seed) {
    fill(node.part(exposed, slot_bytes), seed);
  }

  void expect_messages(std::uint32_t count) const {
    for (std::uint32_t index = 0; index < count; ++index) {
      ibv_sge sink = node.sge(notice + notice_bytes, notice_bytes);
      post_receive(qp, 0, {&sink, 1});
    }
  }

  void send(const Rank& peer, ibv_wr_opcode opcode, ibv_sge local, std::size_t offset,
            std::uint32_t immediate) {
    ibv_send_wr request = peer.node.as_target(opcode, offset, {&local, 1});
    request.wr_id = posted++;
    request.send_flags = IBV_SEND_SIGNALED;
    request.imm_data = immediate;
    post(qp, {&request, 1});
  }

  void handle_completion(const Rank& peer) {
    const ibv_wc completion = sleeper.next();
    if ((completion.opcode & IBV_WC_RECV) == 0) {
      expect(completion.wr_id == completed++, "sends complete once each, in order");
      return;
    }
    expect_messages(1);
    if (completion.opcode == IBV_WC_RECV) {
      expect(completion.imm_data == notices++, "notices come in order");
      return;
    }
    const std::uint32_t chunk = chunks++;
    expect(
        completion.imm_data == chunk && completion.byte_len == slot_bytes &&
            is_filled(node.part(inbox + chunk % slots * slot_bytes, slot_bytes), peer.seed + chunk),
        "a chunk arrives whole");
  }

  void run(const Rank& peer) {
    for (std::uint32_t round = 0; round < rounds; ++round) {
      send(peer, IBV_WR_SEND_WITH_IMM, node.sge(notice, notice_bytes), 0, round);
      while (notices <= round) handle_completion(peer);
      for (std::uint32_t slot = 0; slot < slots; ++slot) {
        const std::uint32_t chunk = round * slots + slot;
        fill(node.part(outbox + slot * slot_bytes, slot_bytes), seed + chunk);
        send(peer, IBV_WR_RDMA_WRITE_WITH_IMM, node.sge(outbox + slot * slot_bytes, slot_bytes),
             inbox + slot * slot_bytes, chunk);
      }
      fill(node.part(fetched, slot_bytes), 0);
      send(peer, IBV_WR_RDMA_READ, node.sge(fetched, slot_bytes), exposed, 0);
      while (completed < posted || chunks < (round + 1) * slots) handle_completion(peer);
      expect(is_filled(node.part(fetched, slot_bytes), peer.seed), "the READ has arrived");
    }
  }

  Node node;
  std::uint64_t seed;
  Sleeper sleeper{node, 16, 0};
  ibv_qp* qp = node.make_qp(sleeper.cq(), caps);
  std::uint64_t posted = 0;
  std::uint64_t completed = 0;
  std::uint32_t notices = 0;
  std::uint32_t chunks = 0;
};

}  // namespace
}  // namespace client

int main() {
  client::Verbs verbs{};
  link_verbs(verbs);
  client::Rank first(verbs, 1000);
  client::Rank second(verbs, 2000);
  first.node.connect(first.qp, second.qp, 1);
  second.node.connect(second.qp, first.qp, 1);
  first.expect_messages(client::caps.max_recv_wr);
  second.expect_messages(client::caps.max_recv_wr);
  const std::jthread other([&] { second.run(first); });
  first.run(second);
}
