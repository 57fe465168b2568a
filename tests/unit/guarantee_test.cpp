#include "perf_shim/schedule/guarantee.hpp"

#include <algorithm>

#include "perf_shim/base/units.hpp"
#include "perf_shim/schedule/respite.hpp"
#include "support/catch.hpp"

using namespace perf_shim;

namespace {

// A process whose other rules always want the least window.
struct OwedProcess {
  static constexpr double owed_bytes_per_ns = 10;
  static constexpr double short_window_bytes = 30'000;

  [[nodiscard]] double window_bytes() const {
    return std::max(short_window_bytes, guarantee.least_window_bytes());
  }
  [[nodiscard]] double bytes_per_ns() const {
    return std::min({window_bytes() / delay_ns, link_bytes_per_ns, host_bytes_per_ns});
  }

  // Stops early at a finding that ends a search.
  Guarantee::Finding run(int rounds, double stall_ns = 0) {
    using enum Guarantee::Finding;
    for (; rounds > 0; --rounds) {
      const double busy_ns = window_bytes() / bytes_per_ns() + stall_ns;
      now_ns += static_cast<std::int64_t>(busy_ns);
      const Guarantee::Finding finding =
          guarantee.settle({.sent = {window_bytes(), busy_ns},
                            .owed_bytes_per_ns = owed_bytes_per_ns,
                            .window_bytes = window_bytes(),
                            .base_delay_ns = 2_us,
                            .was_held_back = true,
                            .had_queue = bytes_per_ns() == link_bytes_per_ns},
                           now_ns);
      if (finding == link_is_full || finding == host_is_slow) return finding;
    }
    return none;
  }

  Guarantee guarantee;
  double delay_ns = 2_us;
  double link_bytes_per_ns = 12;
  double host_bytes_per_ns = 100;
  std::int64_t now_ns = 1_s;
};

}  // namespace

TEST_CASE_METHOD(OwedProcess, "a process that gets its due is guaranteed no window") {
  CHECK(run(1000) == Guarantee::Finding::none);
  CHECK(guarantee.least_window_bytes() == 0);
  // What it has got beyond that pays for a stall.
  run(1, 30_us);
  CHECK(guarantee.least_window_bytes() == 0);
}

TEST_CASE_METHOD(OwedProcess,
                 "the guaranteed window covers a long delay, and goes when that does") {
  delay_ns = static_cast<double>(GENERATE(5_us, 50_us, 1_ms));
  CHECK(run(200) == Guarantee::Finding::none);
  CHECK(bytes_per_ns() >= 0.95 * owed_bytes_per_ns);
  CHECK(window_bytes() < 2 * owed_bytes_per_ns * delay_ns);
  delay_ns = 2_us;
  run(1000);
  CHECK(guarantee.least_window_bytes() == 0);
}

TEST_CASE_METHOD(OwedProcess, "a search ends when a larger window does not help, and says why") {
  const bool is_link = GENERATE(true, false);
  (is_link ? link_bytes_per_ns : host_bytes_per_ns) = 4;
  CHECK(run(100) ==
        (is_link ? Guarantee::Finding::link_is_full : Guarantee::Finding::host_is_slow));
  CHECK(guarantee.found_bytes_per_ns() == Approx(4));
  CHECK(guarantee.search_ns() > 0);
  CHECK(window_bytes() < 16 * short_window_bytes);
}

TEST_CASE_METHOD(OwedProcess, "a search that starts over does not go by the rates from before") {
  link_bytes_per_ns = 2;
  OwedProcess unchanged = *this;
  int rounds = 1;
  while (unchanged.run(1) == Guarantee::Finding::none) ++rounds;
  REQUIRE(run(rounds - 1) == Guarantee::Finding::none);
  guarantee.start_over();
  CHECK(run(1) == Guarantee::Finding::none);
  link_bytes_per_ns = 12;
  CHECK(run(100) == Guarantee::Finding::none);
}

TEST_CASE("a job that scheduling slows is tried again, less often while that fails") {
  Respite respite;
  CHECK_FALSE(respite.holds(false, 1_s));
  std::int64_t now_ns = 1_s;
  const auto next_length_ns = [&] {
    const std::int64_t start_ns = now_ns;
    REQUIRE(respite.holds(true, now_ns));
    while (now_ns < start_ns + 60_s && respite.holds(false, now_ns)) now_ns += 10_ms;
    return now_ns - start_ns;
  };
  const std::int64_t first_ns = next_length_ns();
  CHECK(next_length_ns() > first_ns);
  for (int tries = 0; tries < 20; ++tries) CHECK(next_length_ns() < 60_s);
  now_ns += 600_s;
  CHECK(next_length_ns() == first_ns);
}

TEST_CASE("what a rival's burst has taken is made up before the window shrinks") {
  const bool has_rivals = GENERATE(false, true);
  Guarantee guarantee;
  const auto settle = [&](double bytes_per_ns, double busy_ns) {
    guarantee.settle({.sent = {bytes_per_ns * busy_ns, busy_ns},
                      .owed_bytes_per_ns = 5,
                      .window_bytes = 30'000,
                      .was_held_back = true,
                      .had_queue = true,
                      .has_rivals = has_rivals},
                     1_s);
    return guarantee.least_window_bytes();
  };
  const double grown_bytes = settle(1, 100_us);
  CHECK((settle(6, 100_us) == grown_bytes) == has_rivals);
  CHECK(settle(6, 400_us) < grown_bytes);
}
