// What the window gives up when protection and the rate cannot both be had.
#include "link.hpp"
#include "support/catch.hpp"

using namespace perf_shim;

namespace {

struct ProtectedLink : FifoLink {
  static constexpr double link_bytes_per_ns = 12.5;
  static constexpr std::int64_t round_trip_ns = 2_us;

  ProtectedLink() : FifoLink(link_bytes_per_ns) { protects = true; }

  void settle() { run(4, 10_ms); }

  Tenant& job = add_tenant(round_trip_ns);
};

}  // namespace

TEST_CASE_METHOD(ProtectedLink, "protection does not yield for a job that polls") {
  job.has_gaps = GENERATE(false, true);
  settle();
  CHECK(utilisation() > 0.95);
  CHECK(longest_queue_ns < 2 * round_trip_ns);
  CHECK(job.report.yield == Yield::none);
}

TEST_CASE_METHOD(ProtectedLink, "a delay that is no queue costs a job at most a tenth") {
  ack_delay_ns = GENERATE(5_us, 50_us);
  settle();
  CHECK(utilisation() > 0.9);
  CHECK(job.report.yield == Yield::rate_falls_short);

  ack_delay_ns = 0;
  settle();
  CHECK(longest_queue_ns < 2 * round_trip_ns);
  CHECK(job.report.yield == Yield::none);
}

TEST_CASE_METHOD(ProtectedLink, "a late host keeps its rate, and protection says that it yielded") {
  job.away_ns = GENERATE(10_us, 50_us, 500_us);
  CAPTURE(job.away_ns);
  run(4, 50_ms);
  CHECK(utilisation() > 0.9);
  CHECK(longest_queue_ns < static_cast<double>(4 * job.away_ns));
  CHECK(job.report.yield == Yield::host_is_away);
}

TEST_CASE_METHOD(ProtectedLink, "a late host whose NIC keeps the pace gives up neither") {
  job.away_ns = GENERATE(10_us, 50_us);
  job.has_gaps = true;
  CAPTURE(job.away_ns);
  settle();
  CHECK(utilisation() > 0.9);
  CHECK(longest_queue_ns < round_trip_ns);
  CHECK(job.report.yield == Yield::none);
}

TEST_CASE_METHOD(ProtectedLink, "a latency target comes before the rate") {
  SECTION("of a late host") { job.away_ns = 50_us; }
  SECTION("of a job that sees a delay") { ack_delay_ns = 50_us; }
  settle();
  latency_target_ns = 3_us;
  settle();
  CHECK(longest_queue_ns < 1.25 * static_cast<double>(latency_target_ns));
  CHECK(utilisation() > 0);
  CHECK(job.report.yield == Yield::none);
}

TEST_CASE_METHOD(ProtectedLink, "a link that is slower than it reports has a short queue mostly") {
  constexpr int looks = 200;
  reported_bytes_per_ns *= GENERATE(2, 10);
  settle();
  int long_queues = 0;
  double total_utilisation = 0;
  for (int look = 0; look < looks; ++look) {
    run(1, 200_us);
    long_queues += static_cast<int>(longest_queue_ns > 2 * round_trip_ns);
    total_utilisation += utilisation();
  }
  CHECK(long_queues < looks / 10);
  CHECK(total_utilisation / looks > 0.9);
}

TEST_CASE("a job is not let off for being slow by itself") {
  const auto yield_at = [](std::int64_t away_ns) {
    constexpr std::uint64_t bytes = 16_KiB;
    const Presence self{.tenant_class = TenantClass::bulk};
    Window window;
    Baseline baseline;
    window.steer(decide(Direction::outbound, self, {}, {.always_protect = true}).directive);
    for (std::int64_t look = 1; look < 1000; ++look) {
      window.observe({.posted_ns = look * away_ns,
                      .completed_ns = (look + 1) * away_ns,
                      .delivered_bytes = static_cast<std::uint64_t>(look) * bytes,
                      .own_bytes = bytes,
                      .unwatched_ns = away_ns,
                      .ran_dry = true},
                     baseline);
    }
    return window.take_yield();
  };
  CHECK(yield_at(10_us) == Yield::scheduling_is_slow);
  CHECK(yield_at(1_ms) != Yield::scheduling_is_slow);
}

TEST_CASE("one burst shows that scheduling each post takes longer than sending it") {
  const auto yield_at = [](std::int64_t post_ns, std::int64_t stall_ns, int posts) {
    const Presence self{.tenant_class = TenantClass::bulk};
    Window window;
    window.steer(decide(Direction::outbound, self, {}, {.always_protect = true}).directive);
    std::int64_t now_ns = 1_s;
    window.note_busy(true, now_ns);
    for (int post = 0; post < posts; ++post) {
      window.note_lone_post(16_KiB, now_ns);
      now_ns += post_ns + (post == 3 ? stall_ns : 0);
    }
    window.note_busy(false, now_ns + 5_us);
    return window.take_yield();
  };
  CHECK(yield_at(2_us, 0, 20) == Yield::scheduling_is_slow);
  CHECK(yield_at(1_us, 0, 20) == Yield::none);
  CHECK(yield_at(1_us, 100_us, 20) == Yield::none);
  CHECK(yield_at(2_us, 0, 4) == Yield::none);
}

TEST_CASE("pieces are sized by what the link can do, not by how much it has been used") {
  const auto piece_bytes_at = [](double mean_bytes_per_ns) {
    Presence self{.tenant_class = TenantClass::bulk};
    self.load[Direction::outbound] = {.bulk = true, .bytes_per_ns = mean_bytes_per_ns};
    Window window;
    window.steer(decide(Direction::outbound, self, {}, {.always_protect = true}).directive);
    return window.piece_bytes();
  };
  CHECK(piece_bytes_at(0.001) == piece_bytes_at(12));
  CHECK(piece_bytes_at(0.001) > min_piece_bytes);
}
