#include "perf_shim/schedule/cruise.hpp"

#include "support/catch.hpp"

using namespace perf_shim;

namespace {

constexpr double link_bytes_per_ns = 12;

Cruise started(const Contest& contest, double found_bytes_per_ns) {
  Cruise cruise;
  cruise.steer(contest);
  for (int round = 0; round < 1000 && cruise.pace_bytes_per_ns() == 0; ++round) {
    cruise.observe(found_bytes_per_ns, true, 0);
  }
  return cruise;
}

}  // namespace

TEST_CASE("a cruise settles just under the link's rate, even if its gaps are mistimed") {
  const double speed_up = GENERATE(0.96, 1.0, 1.5);
  Cruise cruise = started({}, link_bytes_per_ns);
  for (int round = 0; round < 1000; ++round) {
    cruise.observe(std::min(speed_up * cruise.pace_bytes_per_ns(), link_bytes_per_ns), true, 0);
  }
  CHECK(speed_up * cruise.pace_bytes_per_ns() / link_bytes_per_ns == Approx(0.95).margin(0.01));
}

TEST_CASE("a cruise takes its part of the link, whatever its window had taken") {
  const auto [found, rivals] = GENERATE(table<double, double>({{10, 2}, {2, 10}, {10, 6}}));
  const Cruise cruise =
      started({.part = 0.5, .fair_bytes_per_ns = 6, .rivals_bytes_per_ns = rivals}, found);
  CHECK(cruise.pace_bytes_per_ns() > 5.6);
  CHECK(cruise.pace_bytes_per_ns() <= 6);
}

TEST_CASE("a cruise ends when its rate is no longer the right one") {
  Cruise cruise = started({.part = 0.5, .fair_bytes_per_ns = 6, .rivals_bytes_per_ns = 6}, 6);
  cruise.steer({.part = 0.5, .fair_bytes_per_ns = 5.7, .rivals_bytes_per_ns = 5.7});
  REQUIRE(cruise.pace_bytes_per_ns() > 0);
  SECTION("the rivals have had enough") { cruise.steer({}); }
  SECTION("it is due less") { cruise.steer({.part = 0.25, .fair_bytes_per_ns = 3}); }
  SECTION("it is old") { cruise.observe(5.7, true, 1_s); }
  SECTION("it cannot keep the pace") {
    for (int round = 0; round < 20; ++round) cruise.observe(3, true, 0);
  }
  CHECK(cruise.pace_bytes_per_ns() == 0);
}
