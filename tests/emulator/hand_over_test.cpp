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
