#include "long_write.hpp"

namespace {

// The yardstick is the NIC's own patience with a dead peer, which is two seconds. A shim that
// waited only a millisecond for each stuck QP would miss it.
struct StuckPeers : Fixture {
  static constexpr int peer_count = 2500;
  static constexpr std::uint8_t two_seconds_of_retries = 16;

  StuckPeers() {
    stuck.reserve(peer_count);
    for (int made = 0; made < peer_count; ++made) {
      stuck.push_back(connect({.depth = 2, .receives = 1, .timeout_code = two_seconds_of_retries},
                              stuck_cq.get()));
    }
    for (int round = 0; round < 4; ++round) {
      transfer.post(healthy, 0);
      REQUIRE(succeeds(cq.get(), 0));
    }
    transfer.source.fill(2);
  }

  void check_healthy_write_beside(ibv_wr_opcode stuck_opcode) const {
    for (const auto& connection : stuck) {
      for (const std::uint64_t wr_id : {1U, 2U}) {
        rig::require(post(connection, stuck_opcode, wr_id, large_bytes) == 0, "cannot post");
      }
    }
    transfer.post(healthy, 3);
    ibv_wc wc{};
    while (ibv_poll_cq(cq.get(), 1, &wc) == 0) {
      const bool dead_peer_is_given_up = ibv_poll_cq(stuck_cq.get(), 1, &wc) != 0;
      if (dead_peer_is_given_up) FAIL("the WRITE waited until a stuck QP had failed");
      std::this_thread::yield();
    }
    CHECK((wc.wr_id == 3 && wc.status == IBV_WC_SUCCESS));
    CHECK(transfer.has_arrived());
    CHECK(next(stuck_cq.get()).status == IBV_WC_RETRY_EXC_ERR);
  }

  LongWrite transfer{*this, 1UL << 20U};
  rig::Owned<ibv_cq> stuck_cq = near.make_cq(2 * peer_count);
  rig::Connection healthy = connect();
  std::vector<rig::Connection> stuck;
};

}  // namespace

TEST_CASE_METHOD(StuckPeers, "a WRITE does not wait for QPs whose peers are dead", "[dead-peers]") {
  for (auto& connection : stuck) connection.far.reset();
  check_healthy_write_beside(IBV_WR_RDMA_WRITE);
}

TEST_CASE_METHOD(StuckPeers, "a WRITE does not wait for QPs whose peers post no receive",
                 "[unready-peers]") {
  stuck.front().far.reset();
  check_healthy_write_beside(IBV_WR_SEND);
}
