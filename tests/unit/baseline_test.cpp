#include "perf_shim/schedule/baseline.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "perf_shim/base/units.hpp"
#include "support/catch.hpp"

using namespace perf_shim;

namespace {

constexpr std::int64_t probe_delay_ns = 2_us;

// Of a tenant that is busy between the two times, and whose probes return at once.
std::vector<std::int64_t> drain_starts(Drains& drains, std::int64_t round_trip_ns,
                                       std::int64_t begin_ns, std::int64_t end_ns) {
  std::vector<std::int64_t> starts;
  for (std::int64_t now_ns = begin_ns; now_ns < end_ns; now_ns += probe_delay_ns) {
    const bool was_on = drains.is_on();
    drains.advance(now_ns, round_trip_ns, begin_ns);
    drains.count_probe(now_ns);
    if (drains.is_on() && !was_on) starts.push_back(now_ns);
  }
  return starts;
}

}  // namespace

TEST_CASE("the idle delay falls at once, and rises only after two drains") {
  Baseline baseline;
  baseline.observe(9_us);
  baseline.observe(2_us);
  baseline.observe(50_us);
  CHECK(baseline.delay_ns() == 2_us);
  baseline.observe_drained(12_us, 1_ms);
  baseline.observe_drained(11_us, 1_ms);
  CHECK(baseline.delay_ns() == 2_us);
  CHECK_FALSE(baseline.includes_foreign_queue());
  baseline.observe_drained(12_us, 2_ms);
  CHECK(baseline.delay_ns() == 11_us);
  CHECK(baseline.includes_foreign_queue());
}

TEST_CASE("tenants drain together, whenever they began and whatever their round trips") {
  Drains near;
  Drains far;
  const auto frequent = drain_starts(near, 3_us, 1_s, 1200_ms);
  const auto rare = drain_starts(far, 11_us, 1050_ms + 4_us, 1200_ms);
  REQUIRE(rare.size() > 5);
  // A newcomer's first ones come sooner.
  for (const std::int64_t start_ns : std::span(rare).last(5))
    CHECK(std::ranges::binary_search(frequent, start_ns));
}

TEST_CASE("drains thin out while nothing changes, and come sooner when the tenants do") {
  constexpr std::int64_t round_trip_ns = 3_us;
  Drains drains;
  const auto steady = drain_starts(drains, round_trip_ns, 1_s, 1100_ms);
  const std::int64_t period_ns = steady.back() - steady.at(steady.size() - 2);
  CHECK(period_ns > 200 * round_trip_ns);
  drains.hasten();
  CHECK(drain_starts(drains, round_trip_ns, 1100_ms, 1110_ms).at(0) < 1100_ms + period_ns / 4);
}

TEST_CASE("a tenant takes no part in a drain that it would be alone in") {
  constexpr std::int64_t round_trip_ns = 3_us;
  Drains drains;
  drains.advance(1_s, round_trip_ns, 1_s);
  const std::int64_t appointed_ns = drains.next_ns();
  SECTION("it began too late") {
    drains.advance(appointed_ns + 1, round_trip_ns, appointed_ns + 1);
  }
  SECTION("it was away") { drains.advance(appointed_ns + 10 * round_trip_ns, round_trip_ns, 1_s); }
  CHECK_FALSE(drains.is_on());
  CHECK(drains.next_ns() > appointed_ns);
}

TEST_CASE("a drain lasts until a probe has returned, and earlier pieces are no probes") {
  Drains drains;
  drains.advance(1_s, 3_us, 1_s);
  const std::int64_t start_ns = drains.next_ns();
  drains.advance(start_ns, 3_us, 1_s);
  CHECK_FALSE(drains.count_probe(start_ns - 1));
  drains.advance(start_ns + 50_us, 3_us, 1_s);
  CHECK(drains.is_on());
  CHECK(drains.count_probe(start_ns));
  drains.advance(start_ns + 51_us, 3_us, 1_s);
  CHECK_FALSE(drains.is_on());
}

TEST_CASE("a round trip that a neighbour has made up does not make a drain long") {
  Drains drains;
  drains.advance(1_s, 1_s, 1_s);
  int probes = 0;
  for (std::int64_t now_ns = drains.next_ns(); probes < 1000; now_ns += probe_delay_ns, ++probes) {
    drains.advance(now_ns, 1_s, 1_s);
    if (!drains.count_probe(now_ns)) break;
  }
  CHECK(probes > 0);
  CHECK(probes < 100);
}
