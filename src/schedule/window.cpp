#include "perf_shim/schedule/window.hpp"

#include <bit>
#include <cmath>

namespace perf_shim {
namespace {

constexpr int min_samples_per_round = 4;
constexpr double queue_gain = 0.5;
// Above one, or a rate that has dropped could never rise again.
constexpr double pace_gain = 1.03;
constexpr double best_rate_fading = 0.999;  // per round
// Above what the overshoot of the least window by one piece explains.
constexpr double foreign_delay_factor = 1.4;
// Backing off to look again loses half of two rounds, which is then 3%.
constexpr int rounds_to_keep_share = 32;
// Measuring a round costs as much as twenty pieces that are only refilled.
constexpr std::uint64_t pieces_between_calm_rounds = 128;
constexpr std::uint64_t windows_per_turn = 8;
constexpr std::uint64_t most_windows_in_a_cruise = 16;
// Drains cost the link a few round trips each, so they thin out while nothing changes.
constexpr std::int64_t fewest_round_trips_per_drain = 64;
constexpr std::int64_t most_round_trips_per_drain = 1024;
// Small enough that the probes of many tenants hardly queue behind each other.
constexpr std::uint64_t probe_bytes = 256;
// The port's round trip follows from its recent rate, so on a quiet port it is far too long.
constexpr int most_probes_per_drain = 32;

std::int64_t power_of_two_above(std::int64_t duration_ns) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(duration_ns)));
}

}  // namespace

void Baseline::observe(std::int64_t delay_ns) {
  current_ns_ = std::min(current_ns_, delay_ns);
  lowest_ns_ = std::min(lowest_ns_, delay_ns);
}

void Baseline::observe_drained(std::int64_t delay_ns, std::int64_t drain_start_ns) {
  if (drain_start_ns != drain_start_ns_) {
    drain_start_ns_ = drain_start_ns;
    previous_ns_ = current_ns_;
    current_ns_ = unknown;
  }
  observe(delay_ns);
}

void Window::steer(const Directive& directive) {
  const Regime previous = directive_.regime;
  if (directive.regime != previous || directive.share != directive_.share) {
    round_trips_per_drain_ = fewest_round_trips_per_drain;
    cruise_.stop();
    kept_rounds_ = 0;
  }
  directive_ = directive;
  cruise_.steer(directive.contest);
  limits_ns_ = 0;
  if (directive.regime != previous) {
    round_ = {};
    drain_ = {};
    best_bytes_per_ns_ = bytes_per_ns_;
    // Go straight to the answer: the loop would need many long round trips to find it.
    const double answer_bytes = bytes_per_ns_ * static_cast<double>(base_delay_ns_) +
                                static_cast<double>(directive.queue_bytes);
    bytes_ = is_paced(previous) ? std::min(bytes_, answer_bytes) : answer_bytes;
  }
  bytes_ = std::max(bytes_, static_cast<double>(directive.min_window_bytes));
}

void Window::observe(const DelaySample& sample, Baseline& baseline) {
  const std::int64_t delay_ns = sample.completed_ns - sample.posted_ns;
  limits_ns_ = 0;

  const bool is_probe = drain_.active && sample.posted_ns >= drain_.start_ns;
  if (is_probe) ++drain_.probes;
  // A cruise's samples say more of the host's sleep than of the path.
  if (!baseline.is_known()) cruise_.stop();
  if (!is_cruising() && is_probe) {
    baseline.observe_drained(delay_ns, drain_.start_ns);
  } else if (!is_cruising()) {
    // A host that sleeps sees every probe late, but of a paced burst it sees some piece on time.
    baseline.observe(sample.held_ns < delay_ns / 4 * 3 ? delay_ns - sample.held_ns : delay_ns);
  }
  base_delay_ns_ = baseline.delay_ns();
  foreign_queue_ = baseline.includes_foreign_queue();
  if (is_probe) return;

  smoothed_delay_ns_ = smoothed_delay_ns(smoothed_delay_ns_, delay_ns);
  if (is_paced(directive_.regime)) return follow_queue(sample);
  unpaced_rate_.observe(sample.delivered_bytes, std::max(delay_ns, smoothed_delay_ns_),
                        sample.completed_ns);
  bytes_per_ns_ = unpaced_rate_.bytes_per_ns();
}

// Keeps the directive's bytes waiting in the shared queue. A round's least delay is the standing
// queue: a late poll can only add to a sample.
void Window::follow_queue(const DelaySample& sample) {
  const std::int64_t delay_ns = sample.completed_ns - sample.posted_ns;
  if (sample.posted_ns < round_.start_ns) return;  // sent under the previous window
  // Only what is surely queueing counts: not the time to send the piece, nor a host that sleeps.
  const double port_bytes_per_ns = std::max(directive_.port_bytes_per_ns, bytes_per_ns_);
  const auto sending_ns = static_cast<std::int64_t>(
      port_bytes_per_ns > 0
          ? std::min<double>(static_cast<double>(sample.own_bytes) / port_bytes_per_ns, 1_s)
          : 0);
  // Had it come much earlier, the next completion would be here too.
  const std::int64_t late_ns =
      sample.ran_dry ? sample.unwatched_ns : std::min(sample.unwatched_ns, sending_ns);
  const auto queueing_ns = delay_ns - base_delay_ns_ - sample.held_ns - late_ns -
                           (directive_.regime == Regime::protect ? sending_ns : 0);
  round_.least_queueing_ns =
      std::min(round_.least_queueing_ns, std::max<std::int64_t>(queueing_ns, 0));
  round_.least_delay_ns = std::min(round_.least_delay_ns, delay_ns - sample.held_ns);
  round_.bytes += static_cast<double>(sample.delivered_bytes);
  round_.delay_ns += static_cast<double>(delay_ns);
  is_late_ = sample.unwatched_ns > 0;
  round_.held_while_late |= sample.held_ns > 0 && sample.unwatched_ns > 0;
  if (++round_.samples < min_samples_per_round) return;

  bytes_per_ns_ = round_.bytes / round_.delay_ns;
  const bool has_cruised = is_cruising();
  cruise_.observe({bytes_per_ns_, round_.held_while_late, empty_rounds_ >= 4}, sample.completed_ns);
  const double previous_bytes = bytes_;
  if (!has_cruised) resize_for_queue();
  if (!has_cruised) keep_share(previous_bytes);
  const bool is_calm = directive_.share >= 1 && !is_late_ && !is_cruising() &&
                       std::abs(bytes_ - previous_bytes) < static_cast<double>(piece_bytes()) / 2;
  calm_bytes_ = is_calm ? bytes_before_next_round(sample.completed_ns) : 0;
  was_full_ = false;
  round_ = {.start_ns = sample.completed_ns};
}

// Whoever comes late to a drain has too few probes.
std::uint64_t Window::bytes_before_next_round(std::int64_t now_ns) const {
  const auto most_bytes = static_cast<double>(pieces_between_calm_rounds * piece_bytes());
  const double bytes_to_drain =
      drain_.next_ns == 0
          ? most_bytes
          : bytes_per_ns_ * static_cast<double>(drain_.next_ns - now_ns) - 2 * bytes_;
  return static_cast<std::uint64_t>(std::clamp(bytes_to_drain, 0.0, most_bytes));
}

void Window::resize_for_queue() {
  best_bytes_per_ns_ = std::max(best_bytes_per_ns_ * best_rate_fading, bytes_per_ns_);
  const double queued_bytes = bytes_per_ns_ * static_cast<double>(round_.least_queueing_ns);
  empty_rounds_ = round_.least_queueing_ns == 0 && was_full_ ? empty_rounds_ + 1 : 0;
  const double step = queue_gain * (static_cast<double>(directive_.queue_bytes) - queued_bytes) *
                      (1 + std::max(empty_rounds_ - 4, 0));
  // A queue that stays however far we back off may not be ours. A drain will tell.
  if (kept_rounds_ == 0 && round_.least_queueing_ns > 2 * base_delay_ns_ + directive_.round_trip_ns)
    round_trips_per_drain_ = fewest_round_trips_per_drain;
  if (step < 0 || was_full_) bytes_ = std::max(bytes_ + step, bytes_ / 2);
  bytes_ = std::max(std::min(bytes_, paced_ceiling_bytes()),
                    static_cast<double>(directive_.min_window_bytes));
}

// A delay that is far longer than our least window can cause is not of our making: our ACKs may be
// waiting behind the peer's own bulk. That comes and goes too fast for a drain, so for a while we
// keep the window that our share needs.
void Window::keep_share(double previous_bytes) {
  const double share_bytes_per_ns = directive_.share * capacity_.bytes_per_ns();
  const double needed_bytes = share_bytes_per_ns * static_cast<double>(round_.least_delay_ns);
  const auto least_bytes = static_cast<double>(directive_.min_window_bytes + min_piece_bytes);
  const bool has_backed_off = previous_bytes < least_bytes || kept_rounds_ > 0;
  if (has_backed_off && was_full_ && needed_bytes > foreign_delay_factor * previous_bytes) {
    kept_bytes_ =
        std::min(needed_bytes + min_piece_bytes,
                 std::max<double>(share_bytes_per_ns * commit_horizon_ns, light_window_bytes));
    kept_rounds_ = rounds_to_keep_share;
  }
  if (kept_rounds_ == 0) return;
  --kept_rounds_;
  bytes_ = std::max(bytes_, kept_bytes_);
}

double Window::pace_bytes_per_ns() const {
  if (is_cruising()) return cruise_.pace_bytes_per_ns();
  return pace_gain * std::max(best_bytes_per_ns_, directive_.share * directive_.port_bytes_per_ns);
}

double Window::paced_ceiling_bytes() const {
  const auto horizon_ns = static_cast<double>(commit_horizon_ns + base_delay_ns_);
  return std::min(bytes_per_ns_ * horizon_ns + static_cast<double>(directive_.queue_bytes),
                  static_cast<double>(max_window_bytes));
}

// Drains fall on multiples of a power of two on the host's clock, so tenants take them together
// without a message, even if their periods differ.
void Window::schedule_drain(std::int64_t now_ns) {
  if (drain_.active) {
    if (drain_.probes < (now_ns < drain_.end_ns ? most_probes_per_drain : 1)) return;
    drain_.active = false;
    // The first window after a drain meets an empty queue and would ask for more.
    round_ = {.start_ns = now_ns + smoothed_delay_ns_};
  }
  if (directive_.round_trip_ns == 0) return;
  const std::int64_t period_ns =
      power_of_two_above(std::min(round_trips_per_drain_ * directive_.round_trip_ns, 2_s));

  const std::int64_t end_ns = drain_.next_ns + 2 * directive_.round_trip_ns;
  // Whoever was idle at the appointed time has missed the others.
  if (drain_.next_ns <= now_ns && now_ns - drain_.next_ns < period_ns / 8) {
    drain_ = {.active = true, .start_ns = now_ns, .end_ns = end_ns};
    round_trips_per_drain_ = std::min(2 * round_trips_per_drain_, most_round_trips_per_drain);
  }
  drain_.next_ns = (now_ns | (period_ns - 1)) + 1;
}

std::uint64_t Window::piece_bytes() const {
  return is_cruising() ? directive_.cruise_piece_bytes : directive_.piece_bytes;
}

void Window::work_out_limits(std::int64_t now_ns) {
  schedule_drain(now_ns);
  const bool cruising = is_cruising() && !drain_.active;
  // While gaps hold the excess back, more of it only means fewer wake-ups.
  const std::uint64_t window = cruising ? std::clamp(cruise_capacity_bytes_ / 8 * 7, window_bytes(),
                                                     most_windows_in_a_cruise * window_bytes())
                                        : window_bytes();
  // Long turns keep two QPs from overlapping on the NIC for long, but they must come round.
  const auto horizon_bytes = static_cast<std::uint64_t>(bytes_per_ns_ * commit_horizon_ns);
  limits_ = {.window_bytes = drain_.active ? 1 : window,
             .piece_bytes = drain_.active ? probe_bytes : piece_bytes(),
             .signal_bytes = window / 4,
             .turn_bytes = std::max(window, std::min(windows_per_turn * window, horizon_bytes)),
             .running_limit = directive_.running_limit,
             .draining = drain_.active,
             .cruising = cruising};
  if (directive_.regime != Regime::protect) return;
  // Room that comes back in small steps is refilled in small bursts.
  limits_.signal_bytes = window / (cruising ? 2 : 16);
  // A host that polls makes no long bursts, and has little time to spare for posting WAITs.
  limits_.most_waits = is_late_ || cruising ? 64 : 1;
  limits_.pace_bytes_per_ns = drain_.active ? 0 : pace_bytes_per_ns();
}

std::int64_t Window::expected_delay_ns(std::uint64_t bytes) const {
  if (bytes_per_ns_ <= 0) return commit_horizon_ns;
  const double transfer_ns = std::min<double>(static_cast<double>(bytes) / bytes_per_ns_, 1_s);
  return std::max(smoothed_delay_ns_, static_cast<std::int64_t>(transfer_ns));
}

}  // namespace perf_shim
