#include "bare_queue.hpp"

using namespace perf_shim;

namespace {

struct HandOverFixture : Fixture {
  HandOverFixture() { backend->prepare_hand_over(); }

  // Returns once the ENABLE has run.
  std::optional<GateTicket> end_turn() {
    const std::optional<GateTicket> ticket = running.queue.enable_successor();
    std::vector<ibv_wc> visible;
    const auto has_run = [&] {
      running.poll(visible);
      return !running.queue.status().holds_gate;
    };
    rig::require(wait_until(has_run, 60_s, 1_us) && visible.empty(), "the ENABLE hangs or shows");
    return ticket;
  }

  void send(ibv_wr_opcode opcode, std::uint64_t wr_id) {
    ibv_sge sge = source.sge(0, 64);
    paused.accept(request(opcode, wr_id, sge));
    paused.queue.release_backlog();
  }

  std::unique_ptr<Backend> backend =
      mlx5::make_backend(near.context.get(), {.wait = true, .enable = true});
  BareQueue running{*this, *backend};
  BareQueue paused{*this, *backend};
};

}  // namespace

TEST_CASE_METHOD(HandOverFixture, "hand-overs stop before they can lap a WAIT that is held up") {
  send(IBV_WR_SEND, 1);
  paused.queue.pause_until(end_turn().value_or(GateTicket{}));
  send(IBV_WR_RDMA_WRITE, 2);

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
