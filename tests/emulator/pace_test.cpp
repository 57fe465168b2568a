// A send queue that keeps a pace. The test is its port, since a real one asks for a pace only when
// timing says so.
#include "bare_queue.hpp"
#include "perf_shim/backend/mlx5/metronome.hpp"

using namespace perf_shim;

namespace {

struct PaceFixture : Fixture {
  static constexpr std::uint64_t piece_bytes = 1_KiB;
  static constexpr std::uint64_t pieces_in_request = large_bytes / piece_bytes;
  static constexpr mlx5::WqeTimes times{.plain_ns = 100, .wait_ns = 100};

  // A first request tells the back end what to prepare.
  void prepare() {
    defer(bare, 0);
    run(bare, 1);
    nic.backend->prepare();
    harvest();
  }

  void defer(BareQueue& queue, std::uint64_t wr_id, bool has_wrong_key = false) {
    ibv_sge sge = source.sge(0, request_bytes);
    ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, wr_id, sge);
    wr.wr.rdma.rkey += has_wrong_key ? 1 : 0;
    queue.accept(wr);
  }

  // What follows it stays in the send queue, until release_send().
  void hold_up(BareQueue& queue, std::uint64_t wr_id) {
    ibv_sge sge = source.sge(0, 64);
    queue.accept(request(IBV_WR_SEND, wr_id, sge));
  }

  // The clock stands still, so each piece is ahead of its pace.
  Issued grant(BareQueue& queue) const {
    Issued issued;
    queue.queue.with_backlog([&](Backlog& backlog) {
      issued = backlog.issue({.direction = Direction::outbound,
                              .room_bytes = room_bytes,
                              .window_bytes = 8 * piece_bytes,
                              .whole_bytes = piece_bytes,
                              .piece_bytes = piece_bytes,
                              .signal_bytes = 16 * piece_bytes,
                              .pace_bytes_per_ns = piece_bytes / gap_ns,
                              .needs_pace = true,
                              .now_ns = 1_s,
                              .refills = refills},
                             {*batch});
    });
    return issued;
  }

  // Until all is done. Returns what the application would have polled.
  using Outcomes = std::vector<std::pair<std::uint64_t, ibv_wc_status>>;
  Outcomes run(BareQueue& queue, std::size_t owed) const {
    std::vector<ibv_wc> visible;
    const auto is_done = [&] {
      grant(queue);
      queue.poll(visible);
      return !queue.status().is_scheduled && queue.headroom.is_unused() && visible.size() >= owed;
    };
    rig::require(wait_until(is_done, 60_s), "the queue hangs");
    Outcomes outcomes;
    for (const ibv_wc& wc : visible) outcomes.emplace_back(wc.wr_id, wc.status);
    return outcomes;
  }

  void expect_transfer(BareQueue& queue, std::uint64_t wr_id) {
    source.fill(wr_id + 2);
    defer(queue, wr_id);
    CHECK(run(queue, 1) == Outcomes{{wr_id, IBV_WC_SUCCESS}});
    CHECK(has_arrived(request_bytes));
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
  double gap_ns = 1000;
  std::uint64_t room_bytes = large_bytes;
  std::uint32_t refills = 0;
  std::size_t request_bytes = large_bytes - target.address() % 128;  // it ends on a cut
};

}  // namespace

TEST_CASE_METHOD(PaceFixture, "gaps space the pieces, and leave no trace") {
  prepare();
  // The longer gaps do not fit, and take the queues' counters past 16 bits.
  gap_ns = GENERATE(1000, 20'000);
  for (std::uint64_t wr_id = 0; wr_id < (gap_ns > 1000 ? 20 : 2); ++wr_id)
    expect_transfer(bare, wr_id);
  CHECK(stays_empty(bare.own_cq.get()));
  const Counters counters = harvest();
  CHECK(counters.enables == 0);
  CHECK(counters.waits <= counters.sub_requests);
  if (gap_ns == 1000) CHECK(counters.waits >= 2 * (pieces_in_request - 1));
}

TEST_CASE_METHOD(PaceFixture, "a piece from before the pace is not refilled beside it") {
  prepare();
  defer(bare, 1);
  bare.queue.with_backlog([&](Backlog& backlog) {
    backlog.issue({.room_bytes = 2 * piece_bytes, .piece_bytes = piece_bytes, .signal_bytes = 1},
                  {*batch});
  });
  refills = 100;
  room_bytes = piece_bytes;
  REQUIRE(grant(bare).had_gaps);
  harvest();
  std::vector<ibv_wc> visible;
  const auto is_quiet = [&] {
    bare.poll(visible);
    return bare.status().flows[Direction::outbound].in_flight_bytes == 0;
  };
  REQUIRE(wait_until(is_quiet, 60_s));
  CHECK(harvest().sub_requests == 0);
}

TEST_CASE_METHOD(PaceFixture, "a paced QP that fails reports each request once") {
  prepare();
  defer(bare, 1, true);
  defer(bare, 2);
  CHECK(run(bare, 2) == Outcomes{{1, IBV_WC_REM_ACCESS_ERR}, {2, IBV_WC_WR_FLUSH_ERR}});
  CHECK(stays_empty(bare.own_cq.get()));
  bare.restart();
  expect_transfer(bare, 3);
}

TEST_CASE_METHOD(PaceFixture, "a QP with gaps that are held up delays no other, however it ends") {
  prepare();
  std::optional<BareQueue> stuck(std::in_place, *this, nic);
  hold_up(*stuck, 1);
  defer(*stuck, 2);
  REQUIRE(grant(*stuck).had_gaps);
  REQUIRE(stuck->status().needs_tending);
  expect_transfer(bare, 3);

  SECTION("it goes on") {
    release_send(stuck->connection);
    CHECK(run(*stuck, 2) == Outcomes{{1, IBV_WC_SUCCESS}, {2, IBV_WC_SUCCESS}});
  }
  SECTION("it is moved to the error state") {
    rig::move_to(stuck->connection.near.get(), IBV_QPS_ERR);
    CHECK(run(*stuck, 2) == Outcomes{{1, IBV_WC_WR_FLUSH_ERR}, {2, IBV_WC_WR_FLUSH_ERR}});
  }
  SECTION("it is reset") {
    stuck->restart();
    CHECK_FALSE(stuck->status().needs_tending);
    expect_transfer(*stuck, 4);
  }
  SECTION("it is destroyed") {
    stuck->queue.clear();
    stuck.reset();
  }
  if (stuck) CHECK(stays_empty(stuck->own_cq.get()));
  harvest();
  expect_transfer(bare, 5);
  CHECK(harvest().waits > 0);
}

TEST_CASE_METHOD(PaceFixture, "beats stop before they can lap a WAIT that is held up") {
  prepare();
  BareQueue stuck(*this, nic);
  hold_up(stuck, 1);
  defer(stuck, 2);
  grant(stuck);

  // Each grant counts for the beats that it could have used.
  Sender& sender = bare.queue.sender();
  const auto beats_go_on = [&] {
    const Grant large{.room_bytes = 64_MiB, .piece_bytes = piece_bytes, .now_ns = 1_s};
    const bool has_beats = sender.begin_pace(large);
    if (has_beats) sender.end_pace();
    return has_beats;
  };
  std::uint64_t beats = 0;
  while (beats < 1U << 23U && beats_go_on()) beats += 2 * 64_MiB / piece_bytes;
  CHECK(beats < 1U << 23U);
  expect_transfer(bare, 3);
  CHECK(harvest().waits == 0);

  SECTION("until it has run") {
    release_send(stuck.connection);
    CHECK(run(stuck, 2).size() == 2);
  }
  SECTION("or its QP is reset") { stuck.restart(); }
  CHECK(beats_go_on());
}

TEST_CASE_METHOD(PaceFixture, "a QP that cannot take raw WQEs says that it left no gaps") {
  prepare();
  bare.queue.sender().builder_fields().borrower = BuilderFields::no_thread;
  defer(bare, 1);
  CHECK_FALSE(grant(bare).had_gaps);
  CHECK(run(bare, 1) == Outcomes{{1, IBV_WC_SUCCESS}});
  CHECK(harvest().waits == 0);
}

namespace {

struct MetronomeFixture : Fixture {
  static constexpr double tick_ns = 100;

  void await(const mlx5::GateTicket& beat) const {
    REQUIRE(waiter.post(mlx5::wait_wqe(waiter.number(), beat.cq_number, beat.cqe_index, 0)) == 0);
    REQUIRE(waiter.post(mlx5::nop_wqe(waiter.number())) == 0);
  }

  bool waiter_goes_on() {
    std::optional<mlx5::PrivateCq::Entry> entry;
    wait_until([&] { return (entry = waiter.cq().pop()).has_value(); }, 30_s);
    return entry && !entry->failed;
  }

  mlx5::Metronome metronome{near.pd.get(), 0, tick_ns};
  mlx5::Loopback waiter{near.pd.get(), 0, 256};
};

}  // namespace

TEST_CASE_METHOD(MetronomeFixture, "a beat comes after the ticks for the pieces before it") {
  REQUIRE(metronome.begin(1_s));
  CHECK_FALSE(metronome.admit(250, 600));
  CHECK_FALSE(metronome.admit(500, 600));
  const auto shared = metronome.admit(250, 600);
  CHECK(metronome.held_ns() == 700);
  CHECK(metronome.admit(1000, 600) == shared.value());
  const auto last = metronome.admit(1000, 600);
  CHECK(metronome.held_ns() == 2000);

  await(last.value());
  pause(20);
  CHECK_FALSE(waiter.cq().pop());
  metronome.end();
  REQUIRE(waiter_goes_on());
  REQUIRE(metronome.begin(1_s + 1_ms));
  CHECK_FALSE(metronome.admit(1000, 600));
}

TEST_CASE_METHOD(MetronomeFixture, "every beat comes, though the helper is full and wraps") {
  for (int round = 0; round < 20; ++round) {
    REQUIRE(metronome.begin(1_s));
    std::optional<mlx5::GateTicket> beat;
    for (int piece = 0; piece < 100; ++piece) beat = metronome.admit(77 * tick_ns, 0);
    REQUIRE(metronome.held_ns() > 4000 * tick_ns);
    await(beat.value());
    metronome.end();
    REQUIRE(waiter_goes_on());
  }
}

TEST_CASE_METHOD(MetronomeFixture, "pieces that found the helper full leave no debt") {
  REQUIRE(metronome.begin(1_s));
  std::optional<mlx5::GateTicket> beat;
  for (int piece = 0; piece < 100; ++piece) beat = metronome.admit(77 * tick_ns, 0);
  await(beat.value());
  metronome.end();
  REQUIRE(waiter_goes_on());
  REQUIRE(metronome.begin(1_s + 1_us));
  metronome.admit(77 * tick_ns, 0);
  CHECK(metronome.held_ns() < 2 * 77 * tick_ns);
}

TEST_CASE_METHOD(MetronomeFixture, "a helper that fails holds nobody, and is not used again") {
  const bool fails_first = GENERATE(false, true);
  if (fails_first) rig::move_to(metronome.helper(), IBV_QPS_ERR);
  REQUIRE(metronome.begin(1_s));
  std::optional<mlx5::GateTicket> beat;
  for (int piece = 0; piece < 100; ++piece) beat = metronome.admit(77 * tick_ns, 0);
  await(beat.value());
  if (!fails_first) rig::move_to(metronome.helper(), IBV_QPS_ERR);
  metronome.end();
  CHECK(waiter_goes_on());
  CHECK_FALSE(metronome.begin(2_s));
}
