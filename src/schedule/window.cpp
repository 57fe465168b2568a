#include "perf_shim/schedule/window.hpp"

#include <algorithm>
#include <cmath>

#include "perf_shim/schedule/horizon.hpp"

namespace perf_shim {
namespace {

constexpr int min_samples_per_round = 4;
// A late host sees many at once, of which only the last tells the queue.
constexpr int most_samples_per_round = 32;
// A whole request that takes this long is a round by itself.
constexpr std::int64_t long_round_ns = 400_us;
// Half of the error in each round: the next one still has samples from before the step.
constexpr double gain = 0.5;

// Of its rate that is remembered after each round.
constexpr double kept_part = 0.75;

// Parts of a process's share. It may lose a tenth, of which the cost of its pieces takes some.
constexpr double owed_part = 0.95;
// Its share is then only an estimate.
constexpr double owed_part_among_rivals = 0.97;
// A window that gives this much seldom lets the NIC run dry.
constexpr double paced_part = 0.988;
// Without a pace, the queue must empty between a late host's bursts.
constexpr double late_part = 0.975;
// A prompt host may take up a little of what its rivals miss.
constexpr double prompt_part = 1.04;

// A job's steps go ahead of its window, and a victim waits for them too.
constexpr double queue_part_beside_steps = 0.7;

// A rival that is crowded out wants this much more than its rate shows.
constexpr double crowded_claim_factor = 1.25;

// Until rivals have heard of a change and finished what they had posted, a low rate proves nothing.
constexpr std::int64_t settling_ns = 2_ms;
// A process that needed more QPs for its rate tries fewer again after so many rounds.
constexpr int good_rounds_for_fewer_qps = 128;
// Scheduling a request takes a slow host half of this, so longer ones cannot be held up by that.
constexpr double long_request_ns = 6_us;
// And takes even a common host longer than this.
constexpr double costly_request_ns = 400;
// Below this, even the smallest pieces take a slow host less than a tenth of its time.
constexpr double least_costly_bytes_per_ns = 0.1;

constexpr double most_paced_factor = 3;
// In each round among rivals, who queue behind large pieces. The rate can exceed its aim by so
// little that it would take a hundred rounds to undo what one contest has added.
constexpr double paced_factor_leak = 0.04;
// A back end can plan a pace only so far ahead. What is posted beyond that goes at once.
constexpr double longest_pace_ns = 240_us;
// Larger pieces than that leave a victim little better off than no pace.
constexpr double most_piece_factor = 4;

}  // namespace

// What is left for bulk.
double Window::free_of(double link_bytes_per_ns) const {
  return std::max(link_bytes_per_ns - directive_.rates.unpaced, link_bytes_per_ns / 4);
}

double Window::due_of(double link_bytes_per_ns, double claim_factor) const {
  const double free = free_of(link_bytes_per_ns);
  return std::max(directive_.share * free, free - claim_factor * directive_.rates.claimed);
}

// From the reported speed: a pace that was too low could never show that. One that is too high
// crowds a rival out, and the queue then never empties.
double Window::paced_due_bytes_per_ns() const {
  return due_of(directive_.rates.reported, crowded_claim_factor);
}

double Window::owed_bytes_per_ns() const {
  const double owed = directive_.likely_share * free_of(capacity_.bytes_per_ns());
  const double cap = directive_.cap_bytes_per_ns;
  return (directive_.share < 1 && !capacity_.is_corrected() ? owed_part_among_rivals : owed_part) *
         std::min(cap > 0 ? std::min(owed, cap) : owed, guarantee_.most_bytes_per_ns());
}

double Window::contested_bytes_per_ns() const {
  return directive_.rates.claimed > 0 ? due_of(capacity_.bytes_per_ns(), crowded_claim_factor) : 0;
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
  return std::max(bytes_per_ns_, owed_bytes_per_ns()) * static_cast<double>(base_delay_ns_) +
         directive_.share * port_queue_bytes();
}

// That wait ahead of the NIC's pace.
double Window::paced_bytes() const {
  return std::min(paced_factor_ * paced_pieces * wanted_piece_bytes(),
                  longest_pace_ns * paced_due_bytes_per_ns());
}

// Of all tenants, in this round.
double Window::queued_bytes() const {
  return static_cast<double>(round_.least_queueing_ns) * capacity_.bytes_per_ns();
}

// Beside other bulk the right pace is not known from moment to moment, and completions tell more.
// Gaps also keep the job's thread away for longer at a time, which its own small steps would feel.
bool Window::wants_pace() const {
  const bool would_burst = has_gaps_ && bytes_ > path_bytes() + 4 * bearable_bytes();
  const bool fills_queue_anyway =
      overshot_bytes_ > 0 && directive_.mean_request_bytes > directive_.first_window_bytes;
  return directive_.regime == Regime::protect && !is_pace_slow_ && !has_steps() &&
         !fills_queue_anyway && (is_late_ || would_burst || directive_.share >= 1);
}

void Window::steer(const Directive& directive) {
  const Directive previous = std::exchange(directive_, directive);
  limits_ns_ = 0;
  if (!is_paced(directive.regime)) return;
  capacity_.steer(directive.rates);
  if (directive.regime != previous.regime || directive.share != previous.share) drains_.hasten();
  if (directive.regime != previous.regime || directive.share < 0.9 * previous.share)
    settled_ns_ = 0;
  if (directive.regime == previous.regime) return resize(bytes_);
  is_pace_slow_ = false;
  piece_factor_ = 1;
  round_ = {};
  recent_ = {};
  counted_from_ns_ = 0;
  // Go straight to the answer for a near peer: from below, the loop is quick and harms no victim.
  bytes_per_ns_ = directive.share * capacity_.bytes_per_ns();
  const double answer_bytes = bytes_per_ns_ * (near_round_trip_ns + directive.queue.piece_ns) +
                              directive.share * port_queue_bytes();
  resize(is_paced(previous.regime) && is_late_ ? bytes_ : answer_bytes);
}

// The first round trip of a burst delivers nothing, with us or without. But a sleeper's includes a
// wake-up, which it then pays a second time.
void Window::note_turn_of_busy(std::int64_t now_ns) {
  const std::int64_t elapsed_ns = now_ns - std::exchange(busy_changed_ns_, now_ns);
  if (is_busy_ && counted_from_ns_ != 0)
    counted_from_ns_ += elapsed_ns + (is_relayed_ ? 0 : base_delay_ns_);
  if (!is_busy_)
    is_scheduling_slow_ |=
        posting_lag_.take_ns() > (1 - owed_part) * static_cast<double>(elapsed_ns);
}

void Window::note_lone_post(std::uint64_t bytes, std::int64_t now_ns) {
  posting_lag_.note_post(static_cast<double>(bytes) / owed_bytes_per_ns(), now_ns);
}

void Window::note_gaps(bool has_gaps) {
  if (std::exchange(has_gaps_, has_gaps) == has_gaps || !has_gaps || directive_.share < 1) return;
  // Alone, it can be generous at once: the window does not reach the shared queue.
  paced_factor_ = std::max(paced_factor_, 1.0);
  running_factor_ = 1;
  settled_ns_ = limits_ns_ = 0;
  resize(std::max(bytes_, paced_bytes()));
}

void Window::observe(const DelaySample& sample, Baseline& baseline) {
  const std::int64_t delay_ns = sample.completed_ns - sample.posted_ns;
  limits_ns_ = 0;
  posting_lag_.end_row();
  const bool is_probe = drains_.count_probe(sample.posted_ns);
  if (is_probe) {
    baseline.observe_drained(delay_ns, drains_.start_ns());
  } else {
    // The time in gaps is known too roughly to give the idle delay.
    baseline.observe(delay_ns);
  }
  base_delay_ns_ = baseline.delay_ns();
  is_relayed_ = sample.was_relayed;
  foreign_queue_ = baseline.includes_foreign_queue();
  // The first window after a drain meets an empty queue and would ask for more.
  if (is_probe) {
    // The delay may still be that of all which was posted before the process was paced.
    const double window_ns = std::min<double>(2 * bytes_ / std::max(bytes_per_ns_, 1e-9), 1_s);
    round_ = {.start_ns = sample.completed_ns +
                          std::min(smoothed_delay_ns_, static_cast<std::int64_t>(window_ns))};
    return;
  }

  smoothed_delay_ns_ = smoothed_delay_ns(smoothed_delay_ns_, delay_ns);
  if (!is_paced(directive_.regime) || sample.posted_ns < round_.start_ns) return;
  add_to_round(sample);
  const bool is_amid_many = is_late_ && !is_late(sample);
  const bool is_long = overshot_bytes_ > 0 && delay_ns > long_round_ns;
  if (counted_from_ns_ != 0 && !is_long && !ends_sleepers_burst() &&
      round_.samples < (is_amid_many ? most_samples_per_round : min_samples_per_round))
    return;
  const std::int64_t from_ns = std::exchange(counted_from_ns_, sample.completed_ns);
  const std::uint64_t from_bytes = std::exchange(counted_from_bytes_, sample.delivered_bytes);
  if (from_ns == 0) return;
  end_round({std::max(static_cast<double>(sample.delivered_bytes - from_bytes), 1.0),
             std::max(static_cast<double>(sample.completed_ns - from_ns), 1.0)},
            sample.completed_ns);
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
  std::int64_t own_ns = directive_.regime == Regime::protect ? sending_ns : 0;
  // Earlier pieces were sent during the gaps.
  if (is_nic_paced())
    own_ns = std::min(
        own_ns, static_cast<std::int64_t>(static_cast<double>(piece_bytes_) / link_bytes_per_ns));
  const std::int64_t queueing_ns = delay_ns - base_delay_ns_ - sample.held_ns - late_ns - own_ns;
  round_.least_queueing_ns = std::clamp<std::int64_t>(queueing_ns, 0, round_.least_queueing_ns);
  ++round_.samples;
  round_.was_awaited |= sample.unwatched_ns == 0;
  if (!is_late(sample)) return;
  ++late_samples_;
  round_.late_ns += static_cast<double>(sample.unwatched_ns);
}

bool Window::is_late(const DelaySample& sample) const {
  return static_cast<double>(sample.unwatched_ns) * capacity_.bytes_per_ns() > bearable_bytes();
}

void Window::end_round(const Throughput& sent, std::int64_t now_ns) {
  recent_.add(sent, kept_part);
  rounds_since_step_ = std::min(rounds_since_step_, rounds_to_forget_steps) + 1;
  bytes_per_ns_ = recent_.bytes_per_ns();
  capacity_.note_rate(bytes_per_ns_, now_ns);
  // One late sample may be a stall.
  late_samples_ = 2 * round_.late_ns > sent.busy_ns ? std::min(late_samples_, 2) : 0;
  is_late_ = late_samples_ > 1;

  const double previous_bytes = bytes_;
  double step = step_for_queue();
  // What waits ahead of the pace must go before the queue can feel a step.
  if (step < 0 && is_nic_paced() && !is_late_ && !is_relayed_)
    step = std::min(step, (path_bytes() - bytes_) / 4);
  if (is_late_ || is_nic_paced() || directive_.rates.claimed > 0)
    step = std::min(step, step_for_due(sent));
  // Its cap may be all that holds it back.
  if (directive_.latency_target_ns == 0 && now_ns >= capped_until_ns_) keep_guarantee(sent, now_ns);
  resize(bytes_ +
         std::clamp(step, -bytes_ / 2,
                    round_.was_full || (round_.blocked_bytes > 0 && is_nic_paced()) ? bytes_ : 0));

  const bool bursts = is_late_ && !has_gaps_ && bytes_ > bearable_bytes();
  const bool has_queue = queued_bytes() > 2 * bearable_bytes();
  yielding_lead_ += directive_.latency_target_ns == 0 && (bursts || has_queue) ? 1 : -1;
  const bool is_calm = directive_.share >= 1 && !is_late_ && !has_gaps_ &&
                       !guarantee_.is_searching() &&
                       4 * std::abs(bytes_ - previous_bytes) < static_cast<double>(piece_bytes_);
  calm_bytes_ = is_calm ? bytes_before_next_round(now_ns) : 0;
  round_ = {.start_ns = now_ns};
}

// All bytes wait equally long in the shared queue, so rates follow shares at any distance.
double Window::step_for_queue() {
  const double own_queued_bytes = bytes_per_ns_ * static_cast<double>(round_.least_queueing_ns);
  empty_rounds_ = round_.least_queueing_ns == 0 && was_held_back() ? empty_rounds_ + 1 : 0;
  // An empty queue does not say how much is missing, so the steps grow.
  const double unseen_bytes =
      is_late_ || is_nic_paced() ? bytes_ / 2 : bytes_ / 16 * (empty_rounds_ - 2);
  const double own_part = directive_.share * (has_steps() ? queue_part_beside_steps : 1);
  return gain * (own_part * port_queue_bytes() - own_queued_bytes) +
         (empty_rounds_ > 0 ? std::max(unseen_bytes, 0.0) : 0);
}

double Window::step_for_due(const Throughput& sent) {
  const LinkRates& rates = directive_.rates;
  // On a link that is slower than it reports, late rivals have only each other to go by.
  if (is_late_ && !is_nic_paced() && capacity_.is_corrected() && rates.claimed > 0) {
    const double link_bytes_per_ns = std::max(capacity_.bytes_per_ns(), rates.all);
    return gain *
           sent.bytes_short_of(prompt_part * due_of(link_bytes_per_ns, crowded_claim_factor));
  }
  if (!is_nic_paced()) {
    const double part = !is_late_                              ? prompt_part
                        : directive_.regime == Regime::protect ? late_part
                                                               : 1;
    return gain * sent.bytes_short_of(part * due_of(rates.reported));
  }
  const double growth = sent.bytes_short_of(paced_part * paced_due_bytes_per_ns()) /
                        (paced_pieces * wanted_piece_bytes());
  // A job that sleeps does so to spare the CPU.
  const double least_factor = is_relayed_ && directive_.share >= 1 ? 2 : 0;
  if (directive_.likely_share < 1)
    paced_factor_ -= paced_factor_leak * std::max(paced_factor_ - directive_.likely_share, 0.0);
  paced_factor_ = std::clamp(paced_factor_ + (was_held_back() || growth < 0 ? gain * growth : 0),
                             least_factor, directive_.likely_share * most_paced_factor);
  return path_bytes() + paced_bytes() - bytes_;
}

bool Window::has_requests_within(double link_ns) const {
  return static_cast<double>(directive_.mean_request_bytes) < link_ns * capacity_.bytes_per_ns();
}

void Window::keep_guarantee(const Throughput& sent, std::int64_t now_ns) {
  using enum Guarantee::Finding;
  if (settled_ns_ == 0) settled_ns_ = now_ns + settling_ns;
  // A burst of such requests is over before a search could end, and they need none.
  is_scheduling_slow_ |= directive_.mean_request_bytes > 0 &&
                         has_requests_within(costly_request_ns) &&
                         sent.bytes > 4 * light_window_bytes && !was_held_back() && is_late_ &&
                         2 * bytes_per_ns_ < owed_bytes_per_ns();
  const bool has_queue = queued_bytes() > bearable_bytes() / 2;
  if (now_ns < settled_ns_ && has_queue && sent.bytes_per_ns() < owed_bytes_per_ns()) return;
  const Guarantee::Finding finding = guarantee_.settle(
      {.sent = sent,
       .owed_bytes_per_ns = owed_bytes_per_ns(),
       .window_bytes = round_.blocked_bytes > 0 && !round_.was_full
                           ? std::max(round_.blocked_bytes, guarantee_.least_window_bytes())
                           : std::max(bytes_, overshot_bytes_),
       .base_delay_ns = static_cast<double>(base_delay_ns_),
       .was_held_back = was_held_back(),
       // A thread that never has to wait for a completion is what they queue for.
       .had_queue = has_queue && (round_.was_awaited || is_relayed_),
       .has_rivals = directive_.share < 1 || capacity_.is_corrected(),
       .is_long =
           (overshot_bytes_ > 0 && smoothed_delay_ns_ > long_round_ns) || ends_sleepers_burst()},
      now_ns);
  const double found_bytes_per_ns = guarantee_.found_bytes_per_ns();
  const bool rivals_explain_it =
      directive_.share < 1 &&
      found_bytes_per_ns > 0.85 * directive_.share * directive_.rates.reported;
  if (now_ns < settled_ns_) return;
  const bool may_lack_qps =
      !rivals_explain_it && round_.had_paused_flows && running_factor_ < most_running_factor;
  const bool starves = guarantee_.is_searching() && 2 * bytes_per_ns_ < owed_bytes_per_ns() &&
                       window_bytes() > directive_.first_window_bytes;
  if ((finding == meets_rivals || finding == link_is_full || starves) && may_lack_qps) {
    // The NIC may be giving the process too few turns.
    running_factor_ = most_running_factor;
    guarantee_.start_over();
  } else if (finding == link_is_full && !rivals_explain_it) {
    capacity_.correct(found_bytes_per_ns, guarantee_.search_ns(), now_ns);
  } else if (finding == host_is_slow && directive_.cap_bytes_per_ns == 0 &&
             found_bytes_per_ns > least_costly_bytes_per_ns) {
    relieve_host(now_ns);
  }
  good_rounds_ = guarantee_.is_searching() ? 0 : good_rounds_ + 1;
  if (good_rounds_ == good_rounds_for_fewer_qps) {
    running_factor_ = std::max(running_factor_ / 2, 1U);
    good_rounds_ = 0;
  }
}

// Gives up as little as it can. But each try would cost a job that pauses more of its bursts.
void Window::relieve_host(std::int64_t now_ns) {
  const bool has_paused = now_ns - busy_changed_ns_ < guarantee_.search_ns();
  const bool may_try_more = is_nic_paced() && !has_paused;
  if (may_try_more && piece_factor_ < most_piece_factor &&
      directive_.mean_request_bytes > piece_bytes_) {
    piece_factor_ *= 2;
    return;
  }
  is_pace_slow_ |= is_nic_paced();
  has_gaps_ &= !is_pace_slow_;
  piece_factor_ = 1;
  if (may_try_more) return;
  // Else the job's own queues are too short for its path, with us or without.
  is_scheduling_slow_ |= is_late_ || has_paused || has_requests_within(long_request_ns);
}

Yield Window::take_yield() {
  if (std::exchange(is_scheduling_slow_, false)) return Yield::scheduling_is_slow;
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
