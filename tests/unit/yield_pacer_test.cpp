#include "perf_shim/schedule/yield_pacer.hpp"

#include "support/catch.hpp"

using namespace perf_shim;

namespace {

constexpr std::uint64_t piece_bytes = 16384;
constexpr double bytes_per_ns = 12.5;
constexpr double piece_ns = piece_bytes / bytes_per_ns;

}  // namespace

TEST_CASE("WAITs stretch a burst to the pace, whatever they cost") {
  const WqeTimes times{.plain_ns = 72, .wait_ns = GENERATE(20.0, 72.0, 170.0)};
  YieldPacer pacer;
  double start_ns = 0;
  for (int piece = 0; piece < 100; ++piece) {
    start_ns += pacer.admit(1000, piece_bytes, bytes_per_ns, times, 64) * times.wait_ns;
    REQUIRE(start_ns <= piece * piece_ns + 0.001);
    REQUIRE(start_ns > piece * piece_ns - times.wait_ns - 0.001);
    start_ns += times.plain_ns;
  }
}

TEST_CASE("pieces that are posted on time get no WAITs") {
  YieldPacer pacer;
  for (std::int64_t now_ns = 1000; now_ns < 100'000; now_ns += 1400) {
    CHECK(pacer.admit(now_ns, piece_bytes, bytes_per_ns, {72, 72}, 64) == 0);
  }
}
