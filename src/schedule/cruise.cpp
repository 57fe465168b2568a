#include "perf_shim/schedule/cruise.hpp"

#include <algorithm>
#include <utility>

namespace perf_shim {
namespace {

constexpr int rounds_to_settle = 96;
constexpr int rounds_to_confirm = 32;
constexpr double rounds_in_mean = 16;
constexpr double margin = 0.95;
constexpr std::int64_t cruise_ns = 500_ms;

}  // namespace

void Cruise::steer(const Contest& contest) {
  const bool has_new_part = std::exchange(contest_, contest).part != contest.part;
  const bool has_more_capacity =
      contest.own_bytes_per_ns + contest.rivals_bytes_per_ns > 1.25 * trip_.capacity_bytes_per_ns;
  if (trip_.pace_bytes_per_ns > 0 && (has_new_part || has_more_capacity)) stop();
}

void Cruise::observe(const Round& round, std::int64_t now_ns) {
  trip_.rounds = std::min(trip_.rounds + 1, rounds_in_mean);
  trip_.mean_bytes_per_ns += (round.bytes_per_ns - trip_.mean_bytes_per_ns) / trip_.rounds;
  if (trip_.pace_bytes_per_ns == 0) return search(round, now_ns);

  const double target = trip_.target_bytes_per_ns;
  // Gaps are shorter than planned if the self-test ran on a busy NIC, and longer between READs.
  const double error = target / trip_.mean_bytes_per_ns - 1;
  trip_.pace_bytes_per_ns =
      std::min(trip_.pace_bytes_per_ns * (1 + error / rounds_in_mean), target / margin);
  // Only the window can find out what has changed.
  if (trip_.mean_bytes_per_ns < 0.9 * target || trip_.pace_bytes_per_ns < target / 4) return stop();
  if (now_ns >= trip_.end_ns)
    trip_ = {.follows_good_cruise = trip_.mean_bytes_per_ns > 0.97 * target};
}

// Nobody is protected meanwhile, so a window that was right last time gets only a short look.
void Cruise::search(const Round& round, std::int64_t now_ns) {
  const bool is_known = trip_.follows_good_cruise;
  const bool eligible = round.held_while_late && (is_known || !round.window_is_growing);
  trip_.eligible_rounds = eligible ? trip_.eligible_rounds + 1 : trip_.eligible_rounds / 2;
  if (trip_.eligible_rounds >= (is_known ? rounds_to_confirm : rounds_to_settle)) start(now_ns);
}

// A host that sleeps sees too little of the queue, so its window takes more than its part.
void Cruise::start(std::int64_t now_ns) {
  const double found = trip_.mean_bytes_per_ns;
  const double rivals = contest_.rivals_bytes_per_ns;
  // The sum is too high if the window has pushed the rivals aside since they last published.
  const double proven = std::max(found, contest_.own_bytes_per_ns + rivals);
  // A cruise that kept its pace to the end has left the margin unused.
  const double capacity =
      std::min(found + rivals, proven / (trip_.follows_good_cruise ? margin : 1));
  double target = margin * capacity * contest_.part;
  // And the rivals have shown how much of the rest they can use.
  if (trip_.follows_good_cruise) target = std::max(target, margin * capacity - rivals);
  trip_ = {.mean_bytes_per_ns = target,
           .rounds = rounds_in_mean,
           .target_bytes_per_ns = target,
           .pace_bytes_per_ns = target,
           .capacity_bytes_per_ns = capacity,
           .end_ns = now_ns + cruise_ns};
}

}  // namespace perf_shim
