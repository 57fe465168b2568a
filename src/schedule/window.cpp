#include "perf_shim/schedule/window.hpp"

#include <algorithm>
#include <cmath>

#include "perf_shim/schedule/horizon.hpp"

namespace perf_shim {
namespace {

constexpr int min_samples_per_round = 4;
// Half of the error in each round: the next one still has samples from before the step.
constexpr double gain = 0.5;

// Parts of a process's share. It may lose a tenth, of which drains and the loop's swings take some.
constexpr double least_part = 0.94;
// A late host stays this far below its due, so that the queue empties between its bursts.
constexpr double late_part = 0.975;
constexpr double pace_part = 0.995;

// Each further round that falls short adds this to the growth. One alone may be a stall of the host.
constexpr double growth_per_short_round = 0.125;
// After so many, the NIC may be giving the process too few turns. It tries fewer QPs again later.
constexpr int short_rounds_for_more_qps = 5;
constexpr int good_rounds_for_fewer_qps = 128;
constexpr std::uint32_t most_running_factor = 64;

constexpr double min_port_window_bytes = 4 * min_piece_bytes;
constexpr double max_piece_bytes = 64_KiB;
// A gap costs the CPU about half as much as its piece.
constexpr double late_piece_factor = 1.5;
constexpr double most_late_pieces = 48;
// Measuring a round costs as much as twenty pieces that are only refilled.
constexpr std::uint64_t pieces_between_calm_rounds = 128;
// Long turns keep two QPs from overlapping on the NIC for long, but they must come round.
constexpr std::uint64_t windows_per_turn = 8;
constexpr std::uint64_t windows_per_paced_turn = 64;

}  // namespace

// What is left for bulk.
double Window::free_of(double link_bytes_per_ns) const {
  return std::max(link_bytes_per_ns - directive_.rates.unpaced, link_bytes_per_ns / 4);
}

double Window::due_of(double link_bytes_per_ns) const {
  const double free = free_of(link_bytes_per_ns);
  return std::max(directive_.share * free, free - directive_.rates.claimed);
}

double Window::contested_bytes_per_ns() const {
  return directive_.rates.claimed > 0 ? due_of(capacity_.bytes_per_ns()) : 0;
}

double Window::port_queue_bytes() const {
  return std::max(directive_.queue.delay_ns * capacity_.bytes_per_ns(), directive_.queue.min_bytes);
}

// The burst that a victim hardly notices beside the queue that it has anyway.
double Window::bearable_bytes() const {
  return std::max(port_queue_bytes() + 2 * directive_.queue.piece_ns * capacity_.bytes_per_ns(),
                  min_port_window_bytes);
}

double Window::path_bytes() const {
  return bytes_per_ns_ * static_cast<double>(base_delay_ns_) +
         directive_.share * port_queue_bytes();
}

void Window::steer(const Directive& directive) {
  const Directive previous = std::exchange(directive_, directive);
  limits_ns_ = 0;
  if (!is_paced(directive.regime)) return;
  capacity_.steer(directive.rates);
  if (directive.regime != previous.regime || directive.share != previous.share) drains_.hasten();
  if (directive.regime == previous.regime) return resize(bytes_);
  round_ = {};
  // Go straight to the answer for a near peer: from below, the loop is quick and harms no victim.
  bytes_per_ns_ = directive.share * capacity_.bytes_per_ns();
  const double answer_bytes = bytes_per_ns_ * (near_round_trip_ns + directive.queue.piece_ns) +
                              directive.share * port_queue_bytes();
  resize(is_paced(previous.regime) && is_late_ ? bytes_ : answer_bytes);
}

void Window::observe(const DelaySample& sample, Baseline& baseline) {
  const std::int64_t delay_ns = sample.completed_ns - sample.posted_ns;
  limits_ns_ = 0;
  const bool is_probe = drains_.count_probe(sample.posted_ns);
  if (is_probe) {
    baseline.observe_drained(delay_ns, drains_.start_ns());
  } else {
    // The time in gaps is known too roughly to give the idle delay.
    baseline.observe(delay_ns);
  }
  base_delay_ns_ = baseline.delay_ns();
  foreign_queue_ = baseline.includes_foreign_queue();
  // The first window after a drain meets an empty queue and would ask for more.
  if (is_probe) round_ = {.start_ns = sample.completed_ns + smoothed_delay_ns_};
  if (is_probe) return;

  smoothed_delay_ns_ = smoothed_delay_ns(smoothed_delay_ns_, delay_ns);
  if (!is_paced(directive_.regime) || sample.posted_ns < round_.start_ns) return;
  add_to_round(sample);
  if (round_.samples >= min_samples_per_round) end_round(sample.completed_ns);
}

// A round's least delay is the standing queue: a late poll can only add to a sample.
void Window::add_to_round(const DelaySample& sample) {
  const std::int64_t delay_ns = sample.completed_ns - sample.posted_ns;
  const double link_bytes_per_ns = capacity_.bytes_per_ns();
  // Only what is surely queueing counts: not the time to send the piece, nor a host that is away.
  const auto sending_ns = static_cast<std::int64_t>(
      std::min<double>(static_cast<double>(sample.own_bytes) / link_bytes_per_ns, 1_s));
  // Had it come much earlier, the next completion would be here too.
  const std::int64_t late_ns =
      sample.ran_dry ? sample.unwatched_ns : std::min(sample.unwatched_ns, sending_ns);
  const std::int64_t queueing_ns = delay_ns - base_delay_ns_ - sample.held_ns - late_ns -
                                   (directive_.regime == Regime::protect ? sending_ns : 0);
  round_.least_queueing_ns = std::clamp<std::int64_t>(queueing_ns, 0, round_.least_queueing_ns);

  // The first pieces after a pause have nothing ahead of them, which is no fault of the window's.
  const bool is_first = sample.posted_ns - busy_since_ns_ < delay_ns;
  round_.bytes += std::max(static_cast<double>(sample.delivered_bytes), is_first ? bytes_ : 0);
  round_.delay_ns += static_cast<double>(delay_ns);
  ++round_.samples;
  round_.late_samples += static_cast<int>(
      static_cast<double>(sample.unwatched_ns) * link_bytes_per_ns > bearable_bytes());
}

void Window::end_round(std::int64_t now_ns) {
  bytes_per_ns_ = std::max(round_.bytes, 1.0) / round_.delay_ns;
  is_late_ = 2 * round_.late_samples >= round_.samples;
  const double previous_bytes = bytes_;
  double step = step_for_queue();
  if (is_late_) {
    const double part = directive_.regime == Regime::protect ? late_part : 1;
    const double due_bytes_per_ns = part * due_of(directive_.rates.reported);
    step = std::min(step, gain * bytes_ * (due_bytes_per_ns / bytes_per_ns_ - 1));
  }
  if (directive_.latency_target_ns == 0) step = std::max(step, step_for_share(now_ns));
  // By the round's rate alone, a delay as long as the horizon would shrink the window for ever.
  const double most_bytes = std::max(bytes_per_ns_, directive_.share * best_bytes_per_ns_) *
                            static_cast<double>(commit_horizon_ns + base_delay_ns_);
  resize(std::min(bytes_ + std::clamp(step, -bytes_ / 2, was_full_ ? bytes_ : 0),
                  most_bytes + port_queue_bytes() + static_cast<double>(piece_bytes_)));

  const bool bursts = is_late_ && !has_gaps_ && bytes_ > bearable_bytes();
  const bool has_queue = static_cast<double>(round_.least_queueing_ns) * capacity_.bytes_per_ns() >
                         2 * bearable_bytes();
  yielding_lead_ += directive_.latency_target_ns == 0 && (bursts || has_queue) ? 1 : -1;
  const bool is_calm = directive_.share >= 1 && !is_late_ && capacity_.short_rounds() == 0 &&
                       4 * std::abs(bytes_ - previous_bytes) < static_cast<double>(piece_bytes_);
  calm_bytes_ = is_calm ? bytes_before_next_round(now_ns) : 0;
  was_full_ = false;
  round_ = {.start_ns = now_ns};
}

// All bytes wait equally long in the shared queue, so rates follow shares at any distance.
double Window::step_for_queue() {
  const double queued_bytes = bytes_per_ns_ * static_cast<double>(round_.least_queueing_ns);
  empty_rounds_ = round_.least_queueing_ns == 0 && was_full_ ? empty_rounds_ + 1 : 0;
  // An empty queue does not say how much is missing, so the steps grow.
  const double unseen_bytes = is_late_ ? bytes_ / 2 : bytes_ / 16 * (empty_rounds_ - 2);
  return gain * (directive_.share * port_queue_bytes() - queued_bytes) +
         (empty_rounds_ > 0 ? std::max(unseen_bytes, 0.0) : 0);
}

// The least step. Delay misleads: it may be a slow host's, a far peer's, or that of a neighbour
// who never backs off. The rate does not.
double Window::step_for_share(std::int64_t now_ns) {
  const double least_bytes_per_ns =
      least_part * directive_.share * free_of(capacity_.bytes_per_ns());
  const double shortfall = least_bytes_per_ns / bytes_per_ns_ - 1;
  if (shortfall <= 0) {
    capacity_.note_good_round(now_ns);
    if (++good_rounds_ % good_rounds_for_fewer_qps == 0)
      running_factor_ = std::max(running_factor_ / 2, 1U);
    return gain * bytes_ * shortfall;
  }
  const double growth = growth_per_short_round * capacity_.short_rounds();
  if (capacity_.short_rounds() >= short_rounds_for_more_qps) {
    running_factor_ = std::min(2 * running_factor_, most_running_factor);
    good_rounds_ = 0;
  }
  if (capacity_.note_short_round(bytes_per_ns_, now_ns)) return -bytes_ / 2;
  return bytes_ * std::min(growth, 2 * shortfall);
}

void Window::resize(double bytes) {
  const double link_bytes_per_ns = capacity_.bytes_per_ns();
  if (directive_.latency_target_ns > 0 && is_late_ && !has_gaps_) {
    // All of the window reaches the shared queue at once.
    bytes = std::min(bytes, directive_.share * link_bytes_per_ns *
                                static_cast<double>(directive_.latency_target_ns));
  }
  bytes_ = std::clamp<double>(
      bytes, std::max<double>(directive_.share * min_port_window_bytes, min_piece_bytes),
      max_window_bytes);

  // Many tenants' pieces can meet in the queue, so each must be smaller.
  double piece_bytes = directive_.queue.piece_ns * link_bytes_per_ns * std::sqrt(directive_.share);
  // What the path does not hold is waiting for the host, which larger pieces relieve.
  piece_bytes = is_late_ ? std::max(late_piece_factor * piece_bytes, bytes_ / most_late_pieces)
                         : std::max(piece_bytes, (bytes_ - path_bytes()) / 2);
  piece_bytes = std::clamp<double>(piece_bytes, min_piece_bytes, max_piece_bytes);
  // A whole number of them make the window, so that every step has its effect.
  piece_bytes = std::max<double>(bytes_ / std::ceil(bytes_ / piece_bytes), min_piece_bytes);
  piece_bytes_ = directive_.piece_bytes > 0 ? directive_.piece_bytes
                                            : static_cast<std::uint64_t>(piece_bytes) / 128 * 128;
}

// Whoever comes late to a drain has too few probes.
std::uint64_t Window::bytes_before_next_round(std::int64_t now_ns) const {
  const auto most_bytes = static_cast<double>(pieces_between_calm_rounds * piece_bytes_);
  const double bytes_to_drain =
      drains_.next_ns() == 0
          ? most_bytes
          : bytes_per_ns_ * static_cast<double>(drains_.next_ns() - now_ns) - 2 * bytes_;
  return static_cast<std::uint64_t>(std::clamp(bytes_to_drain, 0.0, most_bytes));
}

void Window::work_out_limits(std::int64_t now_ns) {
  if (directive_.base_delay_ns > 0) {
    const double queue_ns =
        std::max(port_queue_bytes(), min_port_window_bytes) / capacity_.bytes_per_ns();
    // A late host would see its probes late, and lose much time over them.
    drains_.advance(
        now_ns, directive_.base_delay_ns + static_cast<std::int64_t>(std::min<double>(queue_ns, 1_s)),
        is_late_ ? now_ns : busy_since_ns_);
  }
  const bool draining = drains_.is_on();
  const bool protects = directive_.regime == Regime::protect;
  const bool wants_gaps = protects && is_late_ && !draining;
  const std::uint64_t window = window_bytes();
  const auto horizon_bytes = static_cast<std::uint64_t>(bytes_per_ns_ * commit_horizon_ns);
  const std::uint64_t turn_bytes = window * (wants_gaps ? windows_per_paced_turn : windows_per_turn);
  limits_ = {
      .window_bytes = draining ? 1 : window - std::min(piece_bytes_, window) / 2,
      .path_bytes = std::min(window, static_cast<std::uint64_t>(wants_gaps ? path_bytes() : bytes_)),
      .piece_bytes = draining ? Drains::probe_bytes : piece_bytes_,
      // Room that comes back in small steps is refilled in small bursts.
      .signal_bytes = protects && !is_late_ ? piece_bytes_ / 2 : window / 8,
      // From the reported speed: a pace that was too low could never show that.
      .pace_bytes_per_ns = wants_gaps ? pace_part * due_of(directive_.rates.reported) : 0,
      .turn_bytes = std::max(window, std::min(turn_bytes, horizon_bytes)),
      .running_limit = directive_.running_limit * running_factor_,
      .draining = draining};
}

Yield Window::take_yield() {
  if (std::exchange(yielding_lead_, 0) <= 0 || directive_.regime != Regime::protect)
    return Yield::none;
  return is_late_ && !has_gaps_ ? Yield::host_is_away : Yield::rate_falls_short;
}

std::int64_t Window::expected_delay_ns(std::uint64_t bytes) const {
  if (bytes_per_ns_ <= 0) return commit_horizon_ns;
  const double transfer_ns = std::min<double>(static_cast<double>(bytes) / bytes_per_ns_, 1_s);
  return std::max(smoothed_delay_ns_, static_cast<std::int64_t>(transfer_ns));
}

}  // namespace perf_shim
