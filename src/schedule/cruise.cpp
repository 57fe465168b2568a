#include "perf_shim/schedule/cruise.hpp"

#include <algorithm>
#include <cmath>

namespace perf_shim {
namespace {

constexpr int rounds_to_settle = 96;
constexpr double rounds_in_mean = 16;
constexpr double margin = 0.95;
constexpr std::int64_t cruise_ns = 500_ms;

}  // namespace

void Cruise::steer(const Contest& contest) {
  contest_ = contest;
  const double change = std::abs(contest.fair_bytes_per_ns - trip_.fair_bytes_per_ns);
  if (trip_.pace_bytes_per_ns > 0 && change > trip_.fair_bytes_per_ns / 5) stop();
}

void Cruise::observe(double bytes_per_ns, bool eligible, std::int64_t now_ns) {
  trip_.mean_bytes_per_ns += (bytes_per_ns - trip_.mean_bytes_per_ns) / rounds_in_mean;
  if (trip_.pace_bytes_per_ns == 0) {
    trip_.eligible_rounds = eligible ? trip_.eligible_rounds + 1 : trip_.eligible_rounds / 2;
    if (trip_.eligible_rounds >= rounds_to_settle) start(now_ns);
    return;
  }
  const double target = trip_.target_bytes_per_ns;
  // Only the window can find out what has changed.
  if (now_ns >= trip_.end_ns || trip_.mean_bytes_per_ns < 0.9 * target) return stop();
  // Gaps are shorter than planned if the self-test ran on a busy NIC, and longer between READs.
  const double error = target / trip_.mean_bytes_per_ns - 1;
  trip_.pace_bytes_per_ns = std::clamp(trip_.pace_bytes_per_ns * (1 + error / rounds_in_mean),
                                       target / 4, target / margin);
}

// A host that sleeps sees too little of the queue, so its window takes more than its part.
void Cruise::start(std::int64_t now_ns) {
  double target = margin * contest_.part * (trip_.mean_bytes_per_ns + contest_.rivals_bytes_per_ns);
  // The rivals' rates are from before we pushed them aside.
  if (contest_.fair_bytes_per_ns > 0) target = std::min(target, contest_.fair_bytes_per_ns);
  trip_ = {.mean_bytes_per_ns = target,
           .target_bytes_per_ns = target,
           .pace_bytes_per_ns = target,
           .fair_bytes_per_ns = contest_.fair_bytes_per_ns,
           .end_ns = now_ns + cruise_ns};
}

}  // namespace perf_shim
