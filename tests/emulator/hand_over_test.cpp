#include "bare_queue.hpp"

using namespace perf_shim;

namespace {

struct HandOverFixture : Fixture {
  // A first try tells the back end what to prepare.
  HandOverFixture() {
    end_turn();
    nic.backend->prepare();
  }

  // Returns once the ENABLE has run.
  std::optional<Sender::Ticket> end_turn() {
    if (!running.status().is_scheduled) defer(running, IBV_WR_RDMA_WRITE, 0);
    std::optional<Sender::Ticket> ticket;
    running.queue.with_backlog(
        [&](Backlog& backlog) { ticket = backlog.resume_successor(Sender::end_of_time); });
    std::vector<ibv_wc> visible;
    const auto has_run = [&] {
      running.poll(visible);
      return !running.status().needs_tending;
    };
    rig::require(wait_until(has_run, 60_s, 1_us) && visible.empty(), "the ENABLE hangs or shows");
    return ticket;
  }

  void defer(BareQueue& bare, ibv_wr_opcode opcode, std::uint64_t wr_id) {
    ibv_sge sge = source.sge(0, 64);
    bare.accept(request(opcode, wr_id, sge));
  }

  void send(ibv_wr_opcode opcode, std::uint64_t wr_id, std::optional<Sender::Ticket> ticket = {}) {
    defer(paused, opcode, wr_id);
    paused.queue.with_backlog([&](Backlog& backlog) {
      if (ticket) backlog.park(*ticket);
      backlog.release();
    });
  }

  BareBackend nic{near.context.get(), {}};
  BareQueue running{*this, nic};
  BareQueue paused{*this, nic};
};

}  // namespace

TEST_CASE_METHOD(HandOverFixture, "hand-overs stop before they can lap a WAIT that is held up") {
  send(IBV_WR_SEND, 1);
  send(IBV_WR_RDMA_WRITE, 2, end_turn());

  constexpr int most_turns = 10'000;
  int turns = 0;
  while (turns < most_turns && end_turn()) ++turns;
  CHECK(turns > 100);
  CHECK(turns < most_turns);

  SECTION("until it has run") {
    release_send(paused.connection);
    std::vector<ibv_wc> visible;
    REQUIRE(wait_until([&] { return paused.poll(visible), visible.size() == 2; }, 60_s));
    CHECK(std::pair(visible[1].wr_id, visible[1].status) == std::pair(2UL, IBV_WC_SUCCESS));
  }
  SECTION("or its QP is reset") { paused.restart(); }
  CHECK(end_turn());
}

namespace {

// One QP is parked for an ENABLE that is stuck behind another's SEND.
struct StuckHandOver : HandOverFixture {
  using Outcomes = std::vector<std::pair<std::uint64_t, ibv_wc_status>>;
  static constexpr std::int64_t deadline_ns = 1_s;

  StuckHandOver() {
    defer(*stuck, IBV_WR_SEND, 1);
    std::optional<Sender::Ticket> ticket;
    stuck->queue.with_backlog([&](Backlog& backlog) {
      backlog.release();
      ticket = backlog.resume_successor(deadline_ns);
    });
    send(IBV_WR_RDMA_WRITE, 2, ticket.value());
    rig::require(stays_empty(paused.own_cq.get()), "the WAIT does not hold");
  }

  // Until the QP is passing again.
  static Outcomes finish(BareQueue& bare) {
    std::vector<ibv_wc> visible;
    const auto has_drained = [&] { return bare.poll(visible), !bare.status().is_scheduled; };
    rig::require(wait_until(has_drained, 60_s), "the queue hangs");
    CHECK(stays_empty(bare.own_cq.get()));
    CHECK(bare.headroom.is_unused());
    CHECK_FALSE(bare.status().needs_tending);
    Outcomes outcomes;
    outcomes.reserve(visible.size());
    for (const ibv_wc& wc : visible) outcomes.emplace_back(wc.wr_id, wc.status);
    return outcomes;
  }

  // More than there are gates, so that one which was left in disorder has its turn.
  void expect_more_hand_overs() {
    for (std::uint64_t wr_id = 10; wr_id < 15; ++wr_id) {
      send(IBV_WR_RDMA_WRITE, wr_id, end_turn().value());
      CHECK(finish(paused) == Outcomes{{wr_id, IBV_WC_SUCCESS}});
    }
  }

  std::optional<BareQueue> stuck{std::in_place, *this, nic};
};

}  // namespace

TEST_CASE_METHOD(StuckHandOver, "a parked QP goes on, whatever becomes of the one before it") {
  Outcomes expected{{1, IBV_WC_SUCCESS}};
  bool is_still_stuck = false;
  SECTION("it goes on") { release_send(stuck->connection); }
  SECTION("it misses its deadline") {
    stuck->queue.with_backlog([](Backlog& backlog) { backlog.tend(deadline_ns); });
    is_still_stuck = true;
  }
  SECTION("it is moved to the error state") {
    rig::move_to(stuck->connection.near.get(), IBV_QPS_ERR);
    CHECK(finish(*stuck) == Outcomes{{1, IBV_WC_WR_FLUSH_ERR}});
    expected.clear();
  }
  SECTION("it is reset") {
    stuck->restart();
    expected.clear();
  }
  SECTION("it is destroyed") {
    stuck->connection.near.reset();
    stuck->queue.clear();
    stuck.reset();
  }
  CHECK(finish(paused) == Outcomes{{2, IBV_WC_SUCCESS}});
  if (is_still_stuck) {
    expect_more_hand_overs();
    release_send(stuck->connection);
  }
  if (stuck) CHECK(finish(*stuck) == expected);
  expect_more_hand_overs();
}

TEST_CASE_METHOD(StuckHandOver, "a QP can fail or be reset while it is parked") {
  SECTION("it fails") {
    rig::move_to(paused.connection.near.get(), IBV_QPS_ERR);
    CHECK(finish(paused) == Outcomes{{2, IBV_WC_WR_FLUSH_ERR}});
  }
  SECTION("it is reset") {}
  paused.restart();
  send(IBV_WR_RDMA_WRITE, 3);
  CHECK(finish(paused) == Outcomes{{3, IBV_WC_SUCCESS}});
  release_send(stuck->connection);
  CHECK(finish(*stuck) == Outcomes{{1, IBV_WC_SUCCESS}});
  expect_more_hand_overs();
}
