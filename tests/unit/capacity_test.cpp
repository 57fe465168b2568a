#include "perf_shim/schedule/capacity.hpp"

#include "support/catch.hpp"

using namespace perf_shim;

TEST_CASE("a link's capacity is its reported speed, however little it carries") {
  Capacity capacity;
  capacity.steer({.reported = 12, .all = 0.001});
  capacity.note_rate(0.001, 1_s);
  CHECK(capacity.bytes_per_ns() == 12);
}

TEST_CASE("a capacity that a search has found stands until there is reason to doubt it") {
  constexpr std::int64_t search_ns = 1_ms;
  Capacity capacity;
  capacity.steer({.reported = 12, .all = 2, .neighbours = 1});
  capacity.correct(2, search_ns, 1_s);
  REQUIRE(capacity.bytes_per_ns() == 3);

  SECTION("idle time does not lower it, and the next search is outside a victim's p99") {
    capacity.steer({.reported = 12});
    capacity.note_rate(0.001, 1_s + 100 * search_ns);
    CHECK(capacity.bytes_per_ns() == 3);
  }
  SECTION("the port carries more") {
    capacity.steer({.reported = 12, .all = 3.2});
    CHECK(capacity.bytes_per_ns() == 3);
    capacity.steer({.reported = 12, .all = 5});
    CHECK(capacity.bytes_per_ns() == Approx(5).epsilon(0.11));
    capacity.steer({.reported = 12, .all = 500});
    CHECK(capacity.bytes_per_ns() == 12);
  }
  SECTION("the process gets far more") {
    capacity.note_rate(6, 1_s + search_ns);
    CHECK(capacity.bytes_per_ns() == 12);
  }
  SECTION("it grows old") {
    capacity.note_rate(2, 1_s + 10'000 * search_ns);
    CHECK(capacity.bytes_per_ns() == 12);
  }
}
