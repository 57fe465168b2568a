#include "perf_shim/backend/mlx5/laps.hpp"

#include <random>

#include "support/catch.hpp"

using namespace perf_shim;

TEST_CASE("CQEs never get more than two laps past a WAIT, and go on once it has ended") {
  constexpr std::uint32_t cqes_per_lap = 16;
  struct Qp {
    mlx5::Laps::Waits waits;
    std::vector<std::uint32_t> awaited;  // by position
    std::uint32_t oldest = 0;
  };
  mlx5::Laps laps(cqes_per_lap);
  std::array<Qp, 3> qps;
  const auto end_waits = [&](Qp& qp, std::size_t count) {
    qp.oldest = static_cast<std::uint32_t>(std::min(qp.oldest + count, qp.awaited.size()));
    const bool has_more =
        laps.retire(qp.waits, [&](std::uint32_t position) { return position < qp.oldest; });
    REQUIRE(has_more == (qp.oldest < qp.awaited.size()));
  };

  std::mt19937 random(GENERATE(1U, 2U, 3U));
  std::uint32_t cqes = 0;
  int refusals = 0;
  for (int step = 0; step < 5000; ++step) {
    Qp& qp = qps.at(random() % qps.size());
    if (random() % 4 == 0) {
      end_waits(qp, random() % 8);
    } else if (laps.allow(1)) {
      laps.note_wait(qp.waits, static_cast<std::uint32_t>(qp.awaited.size()));
      qp.awaited.push_back(cqes++);
    } else {
      ++refusals;
    }
    if (qp.oldest < qp.awaited.size()) REQUIRE(cqes - qp.awaited[qp.oldest] <= 2 * cqes_per_lap);
  }
  CHECK(refusals > 0);
  for (Qp& qp : qps) end_waits(qp, qp.awaited.size());
  for (std::uint32_t more = 0; more < 4 * cqes_per_lap; ++more) REQUIRE(laps.allow(1));
}
