#include "perf_shim/schedule/yield_pacer.hpp"

#include <algorithm>

#include "support/catch.hpp"

using namespace perf_shim;

TEST_CASE("the number of WAITs settles where they just fill the time of a piece") {
  constexpr double piece_ns = 1337;  // 16 KiB at 100 Gb/s
  const double wqe_ns = GENERATE(40.0, 72.0, 170.0);
  YieldPacer pacer;
  double now_ns = 1;
  const auto run = [&](int pieces) {
    const double start_ns = now_ns;
    for (int piece = 0; piece < pieces; ++piece) {
      now_ns += std::max(piece_ns, (1 + pacer.waits_per_piece()) * wqe_ns);
      pacer.observe(1, static_cast<std::int64_t>(now_ns), 64);
    }
    return pieces * piece_ns / (now_ns - start_ns);
  };
  run(20'000);
  CHECK(run(100'000) > 0.97);
  CHECK((1 + pacer.waits_per_piece()) * wqe_ns == Approx(piece_ns).epsilon(0.1));
}
