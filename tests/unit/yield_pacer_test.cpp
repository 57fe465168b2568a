#include "perf_shim/backend/mlx5/yield_pacer.hpp"

#include "support/catch.hpp"

using namespace perf_shim::mlx5;

namespace {

constexpr std::uint64_t piece_bytes = 16384;
constexpr double bytes_per_ns = 12.5;
constexpr double piece_ns = piece_bytes / bytes_per_ns;

}  // namespace

TEST_CASE("gaps stretch a burst to the pace, whatever their WQEs cost") {
  const WqeTimes times{
      .plain_ns = 72, .wait_ns = GENERATE(20.0, 72.0, 170.0), .timer_ns = GENERATE(500.0, 2000.0)};
  const bool has_timer = GENERATE(false, true);
  const bool is_timed = has_timer && times.timer_ns < piece_ns;
  YieldPacer pacer;
  double start_ns = 0;
  for (int piece = 0; piece < 100; ++piece) {
    const Yield gap = pacer.admit(piece_bytes, {bytes_per_ns, 64, has_timer}, times);
    REQUIRE((gap.timer_ticks > 0) == (is_timed && piece > 0));
    start_ns += gap.timer_ticks > 0 ? times.timer_ns + gap.timer_ticks * times.plain_ns
                                    : gap.waits * times.wait_ns;
    REQUIRE(start_ns <= piece * piece_ns + 0.001);
    REQUIRE(start_ns > piece * piece_ns - (is_timed ? times.plain_ns : times.wait_ns) - 0.001);
    start_ns += times.plain_ns;
  }
}

TEST_CASE("pieces that are posted on time get no gap, unless their QP is known to be busy") {
  constexpr WqeTimes times{72, 72};
  const bool is_busy = GENERATE(false, true);
  YieldPacer pacer;
  pacer.admit(piece_bytes, {bytes_per_ns, 64}, times);
  for (std::int64_t now_ns = 1400; now_ns < 100'000; now_ns += 1400) {
    is_busy ? pacer.advance_while_busy(now_ns, 1, times) : pacer.advance(now_ns, 1, times);
    CHECK((pacer.admit(piece_bytes, {bytes_per_ns, 64}, times).waits >= 17) == is_busy);
  }
}
