#include "perf_shim/schedule/guarantee.hpp"

#include <algorithm>
#include <utility>

#include "perf_shim/base/units.hpp"

namespace perf_shim {
namespace {

// What it got beyond its due pays for a later stall of the host, up to this long.
constexpr double most_credit_ns = 100_us;
// What a rival's burst has taken is made up afterwards, up to this long.
constexpr double most_debt_ns = 300_us;
// One round may be a stall, so it takes several to double the window.
constexpr double most_growth_per_round = 0.4;
constexpr double most_growth_per_long_round = 3;
constexpr int least_short_rounds_in_stage = 2;
// After one in vain. Rivals that took our queue for their idle delay can then see their error.
constexpr std::int64_t searches_in_rest = 4;
constexpr double least_gain_per_stage = 1.05;

}  // namespace

Guarantee::Finding Guarantee::settle(const Round& round, std::int64_t now_ns) {
  if (now_ns >= rests_until_ns_) rests_until_ns_ = 0;
  const double most_credit_bytes = round.owed_bytes_per_ns * most_credit_ns + round.window_bytes;
  // Completions come in lumps, so a round may be off by a part of the window.
  const double slack_bytes = round.window_bytes / 4;
  const double most_debt_bytes =
      slack_bytes + (round.has_rivals ? round.owed_bytes_per_ns * most_debt_ns : 0);
  const double short_bytes = round.sent.bytes_short_of(round.owed_bytes_per_ns);
  const double balance_bytes = credit_bytes_ - short_bytes;
  credit_bytes_ = std::clamp(balance_bytes, -most_debt_bytes, most_credit_bytes);
  const double missing_bytes = std::min(short_bytes, -slack_bytes - balance_bytes);
  const double spare_bytes = balance_bytes - most_credit_bytes;

  if (spare_bytes > 0) least_window_bytes_ = std::max(least_window_bytes_ - spare_bytes, 0.0);
  // A window that keeps a queue and gets more than is owed need not wait for the credit to fill.
  if (round.had_queue && credit_bytes_ > 0 && round.sent.bytes_per_ns() > round.owed_bytes_per_ns)
    least_window_bytes_ *= 0.9;
  if (missing_bytes > 0 && round.was_held_back) {
    const double growth =
        1 + std::min(missing_bytes / round.window_bytes,
                     round.is_long ? most_growth_per_long_round : most_growth_per_round);
    stage_.growth *= growth;
    least_window_bytes_ =
        std::max(growth * round.window_bytes, round.owed_bytes_per_ns * round.base_delay_ns);
  }
  return search(round, missing_bytes > 0, now_ns);
}

Guarantee::Finding Guarantee::search(const Round& round, bool is_short, std::int64_t now_ns) {
  if (is_short && !is_searching()) {
    search_start_ns_ = now_ns;
    found_bytes_per_ns_ = 0;
  }
  if (credit_bytes_ > 0) search_start_ns_ = 0;
  if (!is_searching()) {
    stage_ = {};
    return Finding::none;
  }
  stage_.sent.add(round.sent);
  stage_.short_rounds += static_cast<int>(is_short);
  stage_.rounds_with_queue += round.had_queue ? 1 : -1;
  const bool has_doubled = stage_.growth >= 2;
  const bool has_room = is_short && !round.was_held_back;
  if (stage_.short_rounds < least_short_rounds_in_stage || !(has_doubled || has_room))
    return Finding::none;

  const Stage stage = std::exchange(stage_, {});
  const double earlier_bytes_per_ns = std::exchange(found_bytes_per_ns_, stage.sent.bytes_per_ns());
  if (has_doubled && found_bytes_per_ns_ > least_gain_per_stage * earlier_bytes_per_ns)
    return stage.rounds_with_queue > 0 ? Finding::meets_rivals : Finding::none;
  search_ns_ = now_ns - std::exchange(search_start_ns_, 0);
  // A window with room says little of the link, unless the host could not explain so much.
  const bool is_far_short = found_bytes_per_ns_ < round.owed_bytes_per_ns / 3;
  if (stage.rounds_with_queue <= 0 || !(has_doubled || is_far_short)) return Finding::host_is_slow;
  least_window_bytes_ /= 4;
  rested_bytes_per_ns_ = found_bytes_per_ns_;
  rests_until_ns_ = now_ns + searches_in_rest * search_ns_;
  return Finding::link_is_full;
}

}  // namespace perf_shim
