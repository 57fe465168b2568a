#include "perf_shim/schedule/horizon.hpp"

#include <algorithm>

#include "support/catch.hpp"

using namespace perf_shim;

namespace {

// One flow that keeps its window full.
struct LoneFlow {
  // Returns the work that its window then holds.
  double work_ns_after(int rounds) {
    for (; rounds > 0; --rounds) {
      const auto delay_ns = static_cast<std::int64_t>(std::max(work_ns(), 2000.0));
      const std::uint64_t sent_bytes = window_bytes;
      for (int signal = 0; signal < 4; ++signal) {
        now_ns += delay_ns / 4;
        window_bytes = horizon.resize(window_bytes, sent_bytes, delay_ns, port, now_ns);
      }
    }
    return work_ns();
  }
  [[nodiscard]] double work_ns() const { return static_cast<double>(window_bytes) / bytes_per_ns; }

  Commitment port;
  Horizon horizon;
  double bytes_per_ns = 12.5;
  std::uint64_t window_bytes = light_window_bytes;
  std::int64_t now_ns = 1_s;
};

}  // namespace

TEST_CASE_METHOD(LoneFlow, "a host that comes back soon commits less than one that stays away") {
  bytes_per_ns = GENERATE(3.125, 12.5, 50.0);
  port.note_absence(20_us, now_ns);
  const double prompt_ns = work_ns_after(100);
  CHECK(prompt_ns > 1_ms);
  CHECK(prompt_ns < 2_ms);  // which is how long a newcomer waits

  port.note_absence(3_ms, now_ns);
  CHECK(work_ns_after(100) == Approx(commit_horizon_ns).epsilon(0.1));
  now_ns += 600_s;
  CHECK(work_ns_after(100) == Approx(prompt_ns).epsilon(0.1));
}

TEST_CASE_METHOD(LoneFlow,
                 "a slow flow keeps the whole horizon, however soon its host comes back") {
  bytes_per_ns = GENERATE(0.125, 0.25);
  CHECK(work_ns_after(100) == Approx(commit_horizon_ns).epsilon(0.1));
}

TEST_CASE_METHOD(LoneFlow, "a flow's own window outlasts a pause, and follows a link that slows") {
  const double steady_ns = work_ns_after(100);
  now_ns += 10_s;
  CHECK(work_ns_after(1) == Approx(steady_ns).epsilon(0.05));
  bytes_per_ns /= 5;
  CHECK(work_ns_after(200) < 1.5 * steady_ns);
}

TEST_CASE_METHOD(LoneFlow, "a path that stands still for longer than the horizon keeps its rate") {
  bytes_per_ns = 0.05;
  work_ns_after(100);
  const std::int64_t lump_ns = GENERATE(8_ms, 20_ms);
  for (int round = 0; round < 30; ++round) {
    const auto bytes = std::min(
        window_bytes, static_cast<std::uint64_t>(bytes_per_ns * static_cast<double>(lump_ns)));
    window_bytes = horizon.resize(window_bytes, bytes, lump_ns, port, now_ns += lump_ns);
  }
  CHECK(work_ns() >= static_cast<double>(lump_ns));
  CHECK(work_ns_after(200) < 1.5 * commit_horizon_ns);
}

TEST_CASE_METHOD(LoneFlow, "one quick completion does not open a flow's window wide") {
  CHECK(horizon.resize(window_bytes, window_bytes, 1_us, port, now_ns) <= 16 * window_bytes);
}

TEST_CASE("a port's best rate is not that of a burst, and a pause hardly lowers it") {
  Commitment port;
  std::uint64_t total_bytes = 0;
  std::int64_t now_ns = 1_s;
  port.note_delivered(total_bytes, now_ns);
  for (int burst = 0; burst < 100; ++burst) {
    port.note_delivered(total_bytes += 10'000'000, now_ns += 1_ms);
    port.note_delivered(total_bytes, now_ns += 9_ms);
  }
  CHECK(port.best_bytes_per_ns() == Approx(1).epsilon(0.1));
  for (int review = 0; review < 5; ++review) port.note_delivered(total_bytes, now_ns += 200_ms);
  CHECK(port.best_bytes_per_ns() == Approx(1).epsilon(0.1));
}

TEST_CASE("one request that waited for seconds hardly moves the smoothed delay") {
  CHECK(smoothed_delay_ns(10_us, 5_s) < 40_us);
  CHECK(smoothed_delay_ns(0, 5_s) < 4 * commit_horizon_ns);
}
