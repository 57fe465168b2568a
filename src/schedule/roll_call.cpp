#include "perf_shim/schedule/roll_call.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "perf_shim/base/hash.hpp"

namespace perf_shim {
namespace {

// On top of the longest queue that a crowd keeps, this still leaves a bystander about two.
constexpr double burst_in_targets = 0.5;
// Amid more unrest than this, a call that is heard would have to be too loud.
constexpr double calm_in_targets = 0.2;
// Senders that resume disturb each other, which must not be taken for the next call.
constexpr double echo_in_targets = 0.3;
// How long the queue stays empty: enough for two probes of each sender.
constexpr double idle_round_trips_of_pause = 3;

// Waits are drawn from so many round trips, so that the first call of a crowd is heard before its
// second.
constexpr double round_trips_of_wait = 64;
constexpr double most_backoff = 16;
// Few would hear a call amid unrest, and it would add to it.
constexpr double slowdown_in_unrest = 16;

// A target is meant to be a few idle round trips. What is left of more than this is a queue.
double longest_idle_delay_ns(double target_ns) {
  return near_round_trip_ns + std::max<double>(0.75 * target_ns, 6_us);
}

}  // namespace

void RollCall::observe(const Sample& sample, const FabricTerms& terms) {
  if (usual_delay_ns_ == 0) {
    known_base_ns_ = usual_delay_ns_ = sample.delay_ns;
    unrest_ns_ = echo_in_targets * terms.target();
    wait_ns_ = round_trips_of_wait * terms.target() * chance_from(sample.now_ns);
  }
  least_delay_ns_ = std::min(least_delay_ns_, sample.delay_ns - sample.doubt_ns);
  most_delay_ns_ = std::max(most_delay_ns_, sample.delay_ns);
  if (phase_ == Phase::listening) return listen(sample, terms);
  if ((phase_ == Phase::resuming ? sample.posted_ns : sample.now_ns) < phase_ends_ns_) return;
  if (phase_ == Phase::calling) return pause(sample.now_ns);
  if (phase_ == Phase::resuming) return conclude(sample, terms);
  phase_ = Phase::resuming;
  phase_ends_ns_ = sample.now_ns + std::llround(usual_delay_ns_);
}

void RollCall::listen(const Sample& sample, const FabricTerms& terms) {
  const double burst_ns = burst_in_targets * terms.target() +
                          2 * std::min(unrest_ns_, calm_in_targets * terms.target());
  const double jump_ns = sample.delay_ns - usual_delay_ns_;
  // The last to hear does so a round trip after the first.
  pause_ns_ = usual_delay_ns_ + burst_ns +
              idle_round_trips_of_pause * std::min(sample.base_ns, terms.target());
  least_delay_ns_ = most_delay_ns_ = sample.delay_ns;
  if (jump_ns - sample.doubt_ns > burst_in_targets * terms.target() / 2 + 2 * unrest_ns_)
    return pause(sample.now_ns);

  usual_delay_ns_ += jump_ns * sample.part_of_window / 4;
  unrest_ns_ +=
      (std::min(std::abs(jump_ns), terms.target()) - unrest_ns_) * sample.part_of_window / 8;
  // Those that pause for another queue's call will come back to this one, and that is no call.
  if (terms.is_long(-jump_ns))
    unrest_ns_ = std::max(unrest_ns_, std::min(-jump_ns, echo_in_targets * terms.target()));
  if (!sample.wants_call) return;
  wait_ns_ -=
      sample.sending_ns / (unrest_ns_ < calm_in_targets * terms.target() ? 1 : slowdown_in_unrest);
  if (wait_ns_ > 0) return;
  phase_ = Phase::calling;
  phase_ends_ns_ = sample.now_ns + std::llround(usual_delay_ns_);
  is_own_ = true;
  unsent_bytes_ = burst_bytes_ =
      static_cast<std::uint64_t>(loudness_ * burst_ns / terms.target() * terms.bytes_in_target());
  pause_ns_ += usual_delay_ns_;  // before the first hears it
}

void RollCall::note_posted(std::uint64_t bytes, std::int64_t now_ns) {
  if (phase_ != Phase::calling) return;
  unsent_bytes_ -= std::min(bytes, unsent_bytes_);
  if (unsent_bytes_ == 0) pause(now_ns);
}

void RollCall::pause(std::int64_t now_ns) {
  phase_ = Phase::pausing;
  phase_ends_ns_ = now_ns + std::llround(pause_ns_);
  burst_bytes_ = 0;
}

// After a call of its own. Returns whether that was too loud or too soft.
bool RollCall::adjust_loudness(bool was_in_vain, double target_ns) {
  const double height_ns = most_delay_ns_ - usual_delay_ns_;
  const double before = loudness_;
  if (height_ns > 2 * target_ns) loudness_ *= burst_in_targets * target_ns / height_ns;
  if (height_ns < target_ns && was_in_vain) loudness_ = std::min(2 * loudness_, 1.0);
  return loudness_ != before;
}

RollCall::Outcome RollCall::judge(const Sample& sample, const FabricTerms& terms) const {
  const double target_ns = terms.target();
  const double most_idle_ns = longest_idle_delay_ns(target_ns);
  return {.was_own = is_own_,
          .was_calm = unrest_ns_ < calm_in_targets * target_ns,
          .had_queue = terms.is_long(usual_delay_ns_ - sample.base_ns),
          .has_emptied = least_delay_ns_ < std::min(sample.base_ns, most_idle_ns) + target_ns / 4,
          .has_learned = sample.base_ns < known_base_ns_ - target_ns / 20,
          .is_suspect = most_idle_ns + target_ns / 4 < sample.base_ns};
}

void RollCall::plan_next(const Outcome& outcome, double target_ns, std::int64_t now_ns) {
  if (outcome.has_learned || outcome.was_in_vain()) {
    backoff_ = 1;
  } else if (outcome.was_calm || outcome.was_own) {
    backoff_ =
        std::min(2 * backoff_, outcome.had_queue ? most_backoff : most_backoff * most_backoff);
  }
  const double wait_ns = round_trips_of_wait * target_ns * backoff_ * (0.5 + chance_from(now_ns));
  // That must not put its own call off for ever.
  const bool may_have_misheard =
      outcome.was_in_vain() && outcome.is_suspect && !outcome.was_own && !outcome.has_learned;
  wait_ns_ = may_have_misheard ? std::min(wait_ns_, wait_ns) : wait_ns;
}

void RollCall::conclude(const Sample& sample, const FabricTerms& terms) {
  const Outcome outcome = judge(sample, terms);
  const bool was_well_made =
      is_own_ && !adjust_loudness(outcome.was_in_vain(), terms.target()) && unsent_bytes_ == 0;
  if (outcome.has_emptied || outcome.has_learned) {
    unanswered_calls_ = 0;
  } else if (outcome.was_in_vain() && was_well_made) {
    ++unanswered_calls_;
  }
  plan_next(outcome, terms.target(), sample.now_ns);

  phase_ = Phase::listening;
  is_own_ = false;
  known_base_ns_ = sample.base_ns;
  usual_delay_ns_ = std::max(usual_delay_ns_, sample.delay_ns);
  unrest_ns_ += echo_in_targets * terms.target();
}

}  // namespace perf_shim
