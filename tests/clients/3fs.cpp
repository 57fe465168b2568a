// A 3FS socket: a stream of 16 KiB SENDs with every eighth signalled, and on the same QP chains of
// 32 READs or WRITEs of 16 SGEs with only the last signalled. It waits on an edge-triggered
// channel, and a SEND that finds no receive is fatal.
#include <array>

#include "sleeper.hpp"

namespace client {
namespace {

constexpr std::size_t chains = 4;
constexpr std::size_t chain_requests = 32;
constexpr std::size_t request_sges = 16;
constexpr std::size_t sge_bytes = 5000;
constexpr std::size_t request_bytes = request_sges * sge_bytes;
constexpr std::size_t data_bytes = chains * chain_requests * request_bytes;
constexpr std::size_t sends_per_chain = 8;
constexpr std::size_t sends = chains * sends_per_chain;
constexpr std::size_t send_bytes = 16 << 10;
constexpr ibv_qp_cap caps{chains * chain_requests + sends, sends, request_sges, 1, 0};

struct Socket {
  explicit Socket(const Verbs& verbs) : node(verbs, data_bytes + sends * send_bytes) {}

  Node node;
  Sleeper sleeper{node, 256, EPOLLET};
  ibv_qp* qp = node.make_qp(sleeper.cq(), caps);
};

std::size_t send_offset(std::size_t index) { return data_bytes + index * send_bytes; }

void post_chain(const Socket& from, const Socket& to, ibv_wr_opcode opcode, std::size_t chain) {
  std::array<std::array<ibv_sge, request_sges>, chain_requests> lists{};
  std::array<ibv_send_wr, chain_requests> requests{};
  for (std::size_t index = 0; index < chain_requests; ++index) {
    const std::size_t offset = (chain * chain_requests + index) * request_bytes;
    for (std::size_t part = 0; part < request_sges; ++part) {
      lists[index][part] = from.node.sge(offset + part * sge_bytes, sge_bytes);
    }
    requests[index] = to.node.as_target(opcode, offset, lists[index]);
  }
  requests.back().wr_id = chain;
  requests.back().send_flags = IBV_SEND_SIGNALED;
  post(from.qp, requests);
}

void post_sends(Socket& from, std::size_t chain, std::uint64_t seed) {
  for (std::size_t count = 1; count <= sends_per_chain; ++count) {
    const std::size_t index = chain * sends_per_chain + count - 1;
    fill(from.node.part(send_offset(index), send_bytes), seed + index);
    ibv_sge source = from.node.sge(send_offset(index), send_bytes);
    ibv_send_wr request{.wr_id = chain, .sg_list = &source, .num_sge = 1, .opcode = IBV_WR_SEND};
    if (count == sends_per_chain) request.send_flags = IBV_SEND_SIGNALED;
    post(from.qp, {&request, 1});
  }
}

// Fills the send queue to the depth that was asked for.
void exchange(Socket& server, Socket& peer, ibv_wr_opcode opcode, std::uint64_t seed) {
  const bool writes = opcode == IBV_WR_RDMA_WRITE;
  fill((writes ? server : peer).node.part(0, data_bytes), seed);
  for (std::size_t index = 0; index < sends; ++index) {
    ibv_sge sink = peer.node.sge(send_offset(index), send_bytes);
    post_receive(peer.qp, index, {&sink, 1});
  }
  for (std::size_t chain = 0; chain < chains; ++chain) {
    post_chain(server, peer, opcode, chain);
    post_sends(server, chain, seed);
  }

  // The server is not looked at meanwhile.
  for (std::size_t index = 0; index < sends; ++index) {
    const ibv_wc completion = peer.sleeper.next();
    expect(completion.wr_id == index && completion.byte_len == send_bytes &&
               is_filled(peer.node.part(send_offset(index), send_bytes), seed + index),
           "the stream arrives in order");
  }
  expect(!writes || is_filled(peer.node.part(0, data_bytes), seed), "WRITEs precede the reply");
  for (std::size_t chain = 0; chain < chains; ++chain) {
    for (const auto expected : {writes ? IBV_WC_RDMA_WRITE : IBV_WC_RDMA_READ, IBV_WC_SEND}) {
      const ibv_wc completion = server.sleeper.next();
      expect(completion.wr_id == chain && completion.opcode == expected,
             "only signalled requests complete, in order");
    }
  }
  expect(is_filled(server.node.part(0, data_bytes), seed), "the server has the data");
}

}  // namespace
}  // namespace client

int main() {
  client::Verbs verbs{};
  link_verbs(verbs);
  client::Socket server(verbs);
  client::Socket peer(verbs);
  server.node.connect(server.qp, peer.qp, 16, 0);
  peer.node.connect(peer.qp, server.qp, 16, 0);
  for (std::uint64_t round = 0; round < 4; ++round) {
    exchange(server, peer, round % 2 == 0 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, 100 * round);
  }
}
