#include "perf_shim/queue/lane.hpp"

#include <algorithm>

namespace perf_shim {
namespace {

void store_if_changed(std::atomic<std::uint64_t>& shared, std::uint64_t value) {
  if (shared.load(std::memory_order_relaxed) != value) shared = value;
}

}  // namespace

void Lane::add(Flow& flow, std::uint64_t peer) {
  flow.baseline = &baselines_[peer];
  flow.place = activation_.add(flow);
}

void Lane::remove(Flow& flow) {
  set_lease(flow, 0);
  activation_.remove(flow.place);
  if (last_served_ == &flow) last_served_ = nullptr;
  flow = {.completed_bytes = flow.completed_bytes};
}

void Lane::set_lease(Flow& flow, std::uint64_t bytes) {
  leased_bytes_ += bytes - std::exchange(flow.lease_bytes, bytes);
  flow.owner->queue.set_lease(direction_, bytes);
}

void Lane::update(Flow& flow, const SendQueue::Status& status, std::int64_t now_ns) {
  const Ledger::Account& account = status.accounts[direction_];
  // Most QPs never use one of their two directions.
  if (account.posted == 0 && status.ready != direction_ && !flow.has_work) return;
  const std::uint64_t in_flight_bytes = account.covered - account.completed;
  if (account.completed != flow.completed_bytes || flow.in_flight_bytes == 0 ||
      in_flight_bytes == 0) {
    flow.progress_ns = now_ns;
    flow.stalled = false;
  }
  delivered_bytes_ += account.completed - std::exchange(flow.completed_bytes, account.completed);
  flow.in_flight_bytes = in_flight_bytes;

  if (engaged_) {
    set_lease(flow, flow.stalled ? 0 : in_flight_bytes);
  } else if (!flow.stalled) {
    set_lease(flow, std::max(flow.lease_bytes, account.posted - account.completed));
  }
  flow.has_work = status.ready == direction_ && !flow.stalled;
  count_waiting(now_ns);
  activation_.set_has_work(flow.place, flow.has_work);
}

void Lane::count_waiting(std::int64_t now_ns) {
  if (has_work()) waited_ns_ += now_ns - counted_until_ns_;
  counted_until_ns_ = now_ns;
}

void Lane::observe(Flow& flow, const SendQueue::Timing& timing, std::int64_t now_ns,
                   std::int64_t unwatched_ns) {
  const std::uint32_t delivered =
      static_cast<std::uint32_t>(delivered_bytes_) - timing.delivered_bytes;
  window_.observe({timing.posted_ns, now_ns, delivered, timing.retired_bytes, timing.held_ns,
                   unwatched_ns, leased_bytes_ == 0},
                  *flow.baseline);
  wants_sample_ = false;
  limits_ns_ = 0;
}

const Limits& Lane::limits_at(std::int64_t now_ns) {
  if (std::exchange(limits_ns_, now_ns) == now_ns) return limits_;
  limits_ = window_.limits(now_ns);
  if (cap_.is_set()) {
    limits_.whole_bytes = std::min(limits_.whole_bytes, cap_.piece_bytes());
    limits_.piece_bytes = std::min(limits_.piece_bytes, cap_.piece_bytes());
  }
  return limits_;
}

Lane::Served Lane::serve(std::int64_t now_ns) {
  if (!has_work()) return {};
  const double balance_bytes = cap_.is_set() ? cap_.balance_bytes(now_ns) : 0;
  waits_for_cap_ = balance_bytes < 0;
  was_capped_ |= waits_for_cap_;
  if (waits_for_cap_) return {};
  const Limits& limits = limits_at(now_ns);
  // Each batch ends in a completion, so a trickle of small ones would keep waking the host.
  const std::uint64_t least_room_bytes = limits.cruising ? limits.window_bytes / 4 : 0;
  if (leased_bytes_ + least_room_bytes >= limits.window_bytes || (limits.draining && !engaged_)) {
    if (engaged_) window_.note_full();
    was_hungry_ |= engaged_;
    return {};
  }

  const auto turn = activation_.next(limits.running_limit);
  Flow& flow = *turn.flow;
  const bool paced = is_paced(regime());
  Served served{.qp = flow.owner};
  if (paced && limits.running_limit == 1 && overlaps_long_turn(flow, limits)) {
    if (hand_over(*last_served_, flow, now_ns)) {
      served.predecessor = last_served_->owner;
    } else if (limits.cruising) {
      // Side by side, they would each keep the whole pace.
      was_hungry_ = true;
      return {};
    }
  }
  if (std::exchange(flow.paused, false)) ++counters_.resumes;
  if (std::exchange(last_served_, &flow) != &flow) last_run_bytes_ = 0;
  bytes_ahead_ = 0;

  // With several flows running, each posts one piece in its turn.
  const std::uint64_t turn_left_bytes =
      limits.turn_bytes - std::min(turn.used_bytes, limits.turn_bytes);
  const bool rotates = activation_.running() > 1 || (!paced && activation_.waiting() > 0);
  std::uint64_t room_bytes = rotates ? 1 : limits.window_bytes - leased_bytes_;
  if (paced) room_bytes = std::min(room_bytes, std::max<std::uint64_t>(turn_left_bytes, 1));
  if (cap_.is_set())
    room_bytes = std::min(room_bytes, static_cast<std::uint64_t>(balance_bytes) + 1);

  const std::uint64_t bytes = grant(flow, room_bytes, limits, now_ns);
  last_run_bytes_ += bytes;
  if (paced && activation_.served(flow.place, bytes, limits.turn_bytes)) {
    flow.paused = true;
    ++counters_.pauses;
  }
  return served;
}

std::uint64_t Lane::grant(Flow& flow, std::uint64_t room_bytes, const Limits& limits,
                          std::int64_t now_ns) {
  const std::uint64_t bytes = flow.owner->queue.issue({
      .direction = direction_,
      .room_bytes = room_bytes,
      .window_bytes = limits.cruising ? window_.window_bytes() : limits.window_bytes,
      .whole_bytes = limits.whole_bytes,
      .piece_bytes = limits.piece_bytes,
      .signal_bytes = limits.signal_bytes,
      .pace_bytes_per_ns = limits.pace_bytes_per_ns / static_cast<double>(activation_.running()),
      .most_waits = limits.most_waits,
      .cruising = limits.cruising,
      .now_ns = engaged_ ? now_ns : 0,
      .delivered_bytes = static_cast<std::uint32_t>(delivered_bytes_),
  });
  cap_.charge(bytes);
  if (limits.cruising) {
    window_.fit_cruise(flow.owner->queue.cruise_capacity_bytes());
    limits_ns_ = 0;
  }
  return bytes;
}

bool Lane::serve_ahead(Flow& flow, std::int64_t now_ns) {
  if (!flow.has_work || !engaged_ || flow.in_flight_bytes >= light_window_bytes) return false;
  // Light QPs that kept the window full would shut the others out for ever.
  if (bytes_ahead_ >= 4 * light_window_bytes) return false;
  const Limits& limits = limits_at(now_ns);
  // The bulk QPs may themselves be a piece beyond the window and the cap.
  const std::uint64_t window_bytes = std::max(limits.window_bytes, window_.window_bytes());
  if (leased_bytes_ >= window_bytes + window_.piece_bytes() + light_window_bytes) return false;
  if (cap_.is_set() &&
      -cap_.balance_bytes(now_ns) > static_cast<double>(cap_.piece_bytes() + light_window_bytes)) {
    return false;
  }
  // Not timed: it does not keep to drains, so it would spoil the baseline.
  const std::uint64_t bytes =
      flow.owner->queue.issue({.direction = direction_,
                               .room_bytes = light_window_bytes - flow.in_flight_bytes,
                               .window_bytes = light_window_bytes,
                               .whole_bytes = light_window_bytes,
                               .piece_bytes = light_window_bytes,
                               .signal_bytes = 1});
  cap_.charge(bytes);
  bytes_ahead_ += bytes;
  return true;
}

// A hand-over leaves the link idle for a moment, which is not worth it after a short turn.
bool Lane::overlaps_long_turn(const Flow& next, const Limits& limits) const {
  return last_served_ != nullptr && last_served_ != &next && last_served_->lease_bytes > 0 &&
         (limits.cruising || last_run_bytes_ >= limits.turn_bytes / 2);
}

// Without this, the old flow's last pieces and the new flow's first would run side by side, and
// the tenant would have two places in the NIC's rotation.
bool Lane::hand_over(Flow& from, Flow& to, std::int64_t now_ns) const {
  if (&from.owner->backend != &to.owner->backend) return false;
  const auto ticket = from.owner->queue.enable_successor();
  if (!ticket) return false;
  from.owner->hand_over_deadline_ns = now_ns + stall_timeout_ns();
  to.owner->queue.pause_until(*ticket);
  return true;
}

void Lane::engage() {
  engaged_ = true;
  publish_limits();
}

void Lane::disengage_if_roomy() {
  // The margin keeps a job at the edge of its window from engaging on every request.
  if (!has_work() && !schedules_each() && !wants_sample_ &&
      leased_bytes_ <= window_.window_bytes() / 4 * 3) {
    engaged_ = false;
  }
  publish_limits();
}

void Lane::check_for_stall(Flow& flow, std::int64_t now_ns) {
  if (flow.stalled || flow.in_flight_bytes == 0 || !has_work()) return;
  if (now_ns - flow.progress_ns < stall_timeout_ns()) return;
  flow.stalled = true;
  ++counters_.stalls;
  set_lease(flow, 0);
  activation_.set_has_work(flow.place, false);
}

void Lane::steer(const Directive& directive) {
  window_.steer(directive);
  cap_.set(directive.cap_bytes_per_ns);
  limits_ns_ = 0;
  // Requests within their lease are not timed, so now and then check that the window still fits.
  wants_sample_ = directive.regime == Regime::open && leased_bytes_ > light_window_bytes;
  std::uint64_t free_below_bytes = directive.charge_small ? 0 : small_request_bytes;
  if (directive.regime == Regime::bypass) free_below_bytes = DirectLane::everything;
  store_if_changed(direct_.free_below_bytes, free_below_bytes);
}

void Lane::publish_limits() {
  store_if_changed(direct_.whole_bytes, engaged_ ? 0 : window_.window_bytes());
}

Lane::Report Lane::report(std::int64_t now_ns) {
  count_waiting(now_ns);
  return {.directive = window_.directive(),
          .window_bytes = window_.window_bytes(),
          .piece_bytes = window_.piece_bytes(),
          .delay_ns = window_.delay_ns(),
          .base_delay_ns = window_.base_delay_ns(),
          .sees_foreign_queue = window_.sees_foreign_queue(),
          .cruising_backend =
              is_cruising() && last_served_ != nullptr ? &last_served_->owner->backend : nullptr,
          .was_hungry = std::exchange(was_hungry_, false),
          .was_capped = std::exchange(was_capped_, false),
          .waited_ns = std::exchange(waited_ns_, 0),
          .running_qps = activation_.running(),
          .paused_qps = activation_.waiting()};
}

}  // namespace perf_shim
