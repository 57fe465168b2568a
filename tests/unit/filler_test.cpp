#include "perf_shim/backend/mlx5/filler.hpp"

#include <random>

#include "perf_shim/base/units.hpp"
#include "support/catch.hpp"

using namespace perf_shim;

namespace {

struct FilledQueue {
  static constexpr double tick_ns = 100;
  static constexpr std::uint32_t many = 1'000'000;

  FilledQueue() { filler.advance(1_s, 0, tick_ns); }

  mlx5::Filler filler;
};

}  // namespace

TEST_CASE_METHOD(FilledQueue, "NOPs spread a burst out to the pace, whatever its pieces") {
  constexpr double least_gap_ns = 600;
  std::mt19937 random(GENERATE(1U, 2U, 3U));
  double due_ns = 0;
  double start_ns = 0;
  for (int piece = 0; piece < 1000; ++piece) {
    const double duration_ns = std::uniform_real_distribution(tick_ns, 3000.0)(random);
    start_ns += tick_ns * filler.admit(duration_ns, least_gap_ns, many);
    REQUIRE(start_ns <= due_ns + 1);
    REQUIRE(start_ns >= due_ns - least_gap_ns);
    REQUIRE(filler.held_ns() == Approx(start_ns));
    start_ns += tick_ns;
    due_ns += duration_ns;
  }
}

TEST_CASE_METHOD(FilledQueue, "a piece that is on time needs no NOPs, and a pause earns no burst") {
  for (std::int64_t now_ns = 1_s; now_ns < 1_s + 10_us; now_ns += 1_us) {
    filler.advance(now_ns, FilledQueue::many, tick_ns);
    CHECK(filler.admit(1_us, 0, many) == 0);
  }
  filler.advance(2_s, 0, tick_ns);
  CHECK(filler.admit(1_us, 0, many) == 0);
  CHECK(filler.admit(1_us, 0, many) == 9);
}

TEST_CASE_METHOD(FilledQueue, "NOPs that did not fit are not made up for") {
  for (int piece = 0; piece < 100; ++piece) CHECK(filler.admit(1_us, 0, 2) <= 2);
  CHECK(filler.admit(1_us, 0, many) <= 10);
}

TEST_CASE_METHOD(FilledQueue, "a queue that has run empty early holds nothing back") {
  for (int piece = 0; piece < 100; ++piece) filler.admit(1_us, 0, many);
  filler.advance(1_s + 1, 0, tick_ns);
  filler.admit(1_us, 0, many);
  CHECK(filler.held_ns() <= 1_us);
}
