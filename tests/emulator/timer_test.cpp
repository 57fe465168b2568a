// A send queue that cruises. The test is its port, since a real one cruises only when timing says
// so.
#include "bare_queue.hpp"
#include "perf_shim/backend/mlx5/gate.hpp"

using namespace perf_shim;

namespace {

struct CruiseFixture : Fixture {
  static constexpr std::uint64_t piece_bytes = 1_KiB;
  static constexpr std::uint64_t pieces_in_request = large_bytes / piece_bytes;
  static constexpr std::uint64_t plain_window_bytes = 8 * piece_bytes;
  static constexpr mlx5::WqeTimes times{.plain_ns = 100, .wait_ns = 100, .timer_ns = 800};

  // A first request tells the back end what to prepare.
  CruiseFixture() {
    defer(0, target.region->rkey);
    run();
    now_ns = 1_s;  // so no gap is owed to it
    harvest();
    nic.backend->prepare();
  }

  void defer(std::uint64_t wr_id, std::uint32_t rkey) {
    ibv_sge sge = source.sge(0, request_bytes);
    ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, wr_id, sge);
    wr.wr.rdma.rkey = rkey;
    bare.accept(wr);
  }

  std::uint64_t grant(double gap_ns) {
    std::uint64_t bytes = 0;
    queue.with_backlog([&](Backlog& backlog) {
      bytes = backlog.issue({.direction = Direction::outbound,
                             .room_bytes = large_bytes,
                             .window_bytes = plain_window_bytes,
                             .whole_bytes = piece_bytes,
                             .piece_bytes = piece_bytes,
                             .signal_bytes = 16 * piece_bytes,
                             .pace = {piece_bytes / gap_ns, 64, true},
                             .now_ns = now_ns},
                            *batch, 1);
      cruise_capacity_bytes = backlog.cruise_capacity_bytes();
    });
    return bytes;
  }

  // Until all is done. Returns what the application would have polled.
  std::vector<ibv_wc> run(double gap_ns = 2000) {
    std::vector<ibv_wc> visible;
    const auto is_done = [&] {
      grant(gap_ns);
      bare.poll(visible);
      return !bare.status().is_pending && bare.headroom.is_unused() && visible.size() >= owed;
    };
    rig::require(wait_until(is_done, 60_s), "the queue hangs");
    return visible;
  }

  Counters harvest() {
    PerDirection<Traffic> traffic;
    Counters counters;
    bare.meter.harvest(traffic, counters);
    return counters;
  }

  BareBackend nic{near.context.get(), times};
  BareQueue bare{*this, nic};
  std::unique_ptr<Batch> batch = std::make_unique<Batch>();
  std::uint64_t cruise_capacity_bytes = 0;
  SendQueue& queue = bare.queue;
  std::int64_t now_ns = 1;
  std::size_t owed = 1;
  // It ends on a cut: the gap after a stub of a piece would be too short for a timer.
  std::size_t request_bytes = large_bytes - target.address() % 128;
};

}  // namespace

TEST_CASE_METHOD(CruiseFixture, "timers space the pieces, and leave no trace") {
  // The longer gaps fill the timer, and take its counter past 16 bits.
  const double gap_ns = GENERATE(2000, 20'000);
  for (std::uint64_t wr_id = 0; wr_id < 2; ++wr_id) {
    source.fill(wr_id + 2);
    defer(wr_id, target.region->rkey);
    const std::vector<ibv_wc> visible = run(gap_ns);
    REQUIRE(visible.size() == 1);
    CHECK(visible[0].wr_id == wr_id);
    CHECK(visible[0].status == IBV_WC_SUCCESS);
    CHECK(has_arrived(request_bytes));
  }
  const Counters counters = harvest();
  CHECK(counters.enables >= 2 * (pieces_in_request - 1));
  CHECK(counters.waits == counters.enables);
}

TEST_CASE_METHOD(CruiseFixture, "a gap that is too short for a timer is a run of 0_WAITs") {
  defer(1, target.region->rkey);
  CHECK(run(500).size() == 1);
  CHECK(has_arrived(request_bytes));
  const Counters counters = harvest();
  CHECK(counters.enables == 0);
  CHECK(counters.waits >= 3 * pieces_in_request);
}

TEST_CASE_METHOD(CruiseFixture,
                 "a QP that fails or is reset gives its timer back in working order") {
  const bool resets = GENERATE(false, true);
  // More often than there are timers.
  for (int round = 0; round < 6; ++round) {
    defer(1, target.region->rkey + 1);
    defer(2, target.region->rkey);
    grant(2000);
    REQUIRE(bare.status().needs_tending);
    if (!resets) {
      owed = 2;
      const std::vector<ibv_wc> visible = run();
      REQUIRE(visible.size() == 2);
      CHECK(std::pair(visible[0].wr_id, visible[0].status) ==
            std::pair(1UL, IBV_WC_REM_ACCESS_ERR));
      CHECK(std::pair(visible[1].wr_id, visible[1].status) == std::pair(2UL, IBV_WC_WR_FLUSH_ERR));
    }
    bare.restart();
    CHECK_FALSE(bare.status().needs_tending);
    pause(20);
  }
  owed = 1;
  defer(3, target.region->rkey);
  CHECK(run().at(0).status == IBV_WC_SUCCESS);
  CHECK(has_arrived(request_bytes));
}

TEST_CASE_METHOD(CruiseFixture, "a QP that cannot have gaps gets no more than the plain window") {
  defer(1, target.region->rkey);
  REQUIRE(grant(2000) > plain_window_bytes);
  REQUIRE(cruise_capacity_bytes > plain_window_bytes);
  std::vector<ibv_wc> visible;
  REQUIRE(wait_until([&] { return bare.poll(visible), bare.headroom.is_unused(); }, 60_s));
  queue.sender().builder_fields().borrower = BuilderFields::no_thread;
  CHECK(grant(2000) == plain_window_bytes);
  CHECK(cruise_capacity_bytes == 0);
  CHECK(run().size() == 1);
}

TEST_CASE_METHOD(Fixture, "the CPU releases a timer only if its helper has failed") {
  mlx5::Gate timer(near.pd.get(), 0);
  mlx5::Loopback waiter(near.pd.get(), 0);
  // The WAIT alone, as if its ENABLE had done nothing.
  REQUIRE(waiter.post(timer.timer_for(waiter.number(), 3, 0)[1]) == 0);
  REQUIRE(waiter.post(mlx5::nop_wqe(waiter.number())) == 0);
  timer.open_if_broken(1_s);
  pause(50);
  REQUIRE_FALSE(waiter.cq().pop());

  rig::move_to(timer.helper(), IBV_QPS_ERR);
  timer.open_if_broken(2_s);
  std::optional<mlx5::PrivateCq::Entry> entry;
  wait_until([&] { return (entry = waiter.cq().pop()).has_value(); }, 30_s);
  CHECK((entry && !entry->failed));
  CHECK_FALSE(timer.is_usable());
}
