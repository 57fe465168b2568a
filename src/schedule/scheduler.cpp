#include "perf_shim/schedule/scheduler.hpp"

#include <algorithm>
#include <bit>

#include "perf_shim/base/invariant.hpp"

namespace perf_shim {
namespace {

// A flow that takes this many times longer than the port explains is waiting somewhere else.
constexpr std::int64_t slowness = 4;
// Where one flow is stuck, many may be. At each stall, this many more are tried aside for each
// that is slow, so that finding a thousand takes four timeouts and not a thousand.
constexpr std::size_t suspects_per_slow_flow = 8;
constexpr std::int64_t peer_allowance_memory_ns = 1_s;

}  // namespace

void Scheduler::add(Flow& flow, const PeerId& peer) {
  charged_flows_.reserve(flows_ + 1);
  light_flows_.reserve(flows_ + 1);
  if (!ready_.reserve(static_cast<std::uint32_t>(flows_ + 1) - ready_.size()))
    throw std::bad_alloc();
  flow.peer = &peers_.try_emplace(peer, directive().first_window_bytes).first->second;
  paths_.add(flow, peer);
  try {
    flow.place = activation_.add(flow);
  } catch (const std::bad_alloc&) {
    paths_.remove(flow);
    throw;
  }
  flow.allowance = &flow.peer->allowance;
  flow.scheduler = this;
  flow.horizon = {};
  ++flows_;
}

void Scheduler::remove(Flow& flow) {
  Flow* released = flow.path != nullptr
                       ? paths_.update(flow, {.completed_bytes = flow.progress.completed_bytes},
                                       flow.progress_ns)
                       : nullptr;
  flows_with_work_ -= static_cast<std::size_t>(flow.progress.has_work);
  busy_flows_ -= static_cast<std::size_t>(flow.progress.is_busy());
  flow.progress = {.completed_bytes = flow.progress.completed_bytes};
  set_slow(flow, false);
  activation_.remove(flow.place);
  if (std::exchange(flow.is_ready, false))
    ready_.erase_if([&](Flow* each) { return each == &flow; });
  if (last_served_ == &flow) last_served_ = nullptr;
  flow.allowance = nullptr;
  --flows_;
  paths_.remove(flow);
  if (released != nullptr) place(*released);
}

void Scheduler::update(Flow& flow, const Flow::Progress& progress, std::int64_t now_ns) {
  const Flow::Progress before = flow.progress;
  if (progress.completed_bytes != before.completed_bytes || before.in_flight_bytes == 0) {
    last_progress_ns_ = flow.progress_ns = now_ns;
  }
  delivered_bytes_ += progress.completed_bytes - before.completed_bytes;
  if (progress.has_work != before.has_work)
    progress.has_work ? ++flows_with_work_ : --flows_with_work_;
  if (progress.is_busy() != before.is_busy()) {
    count_busy_time(now_ns);
    progress.is_busy() ? ++busy_flows_ : --busy_flows_;
  }
  Flow* released = flow.path != nullptr ? paths_.update(flow, progress, now_ns) : nullptr;
  flow.progress = progress;
  if (released != nullptr) place(*released);
  place(flow);
  window_.note_busy(charged_bytes_ > 0 || activation_.has_work(), now_ns);
}

void Scheduler::place(Flow& flow) {
  const std::uint64_t in_flight_bytes = flow.progress.in_flight_bytes;
  const bool has_work = flow.progress.has_work && !(paths_.are_applied() && paths_.holds(flow));
  const bool takes_turns = is_contended() && !flow.is_slow;
  const std::uint64_t charged_bytes = takes_turns ? in_flight_bytes : 0;
  charged_bytes_ += charged_bytes - std::exchange(flow.charged_bytes, charged_bytes);
  charged_flows_.include(flow, charged_bytes > 0);
  PERF_SHIM_INVARIANT((charged_bytes_ > 0) == (charged_flows_.size() > 0));
  activation_.set_has_work(flow.place, takes_turns && has_work);
  if (!takes_turns || !has_work) light_flows_.include(flow, false);
  if (takes_turns || !has_work || flow.is_ready) return;
  flow.is_ready = in_flight_bytes < own_window_bytes(flow);
  if (flow.is_ready) ready_.push_back() = &flow;
  report_.was_hungry |= !flow.is_ready && !is_contended();
}

void Scheduler::set_slow(Flow& flow, bool is_slow) {
  if (std::exchange(flow.is_slow, is_slow) != is_slow) is_slow ? ++slow_flows_ : --slow_flows_;
  place(flow);
}

void Scheduler::count_busy_time(std::int64_t now_ns) {
  if (busy_flows_ > 0) report_.busy_ns += now_ns - counted_until_ns_;
  counted_until_ns_ = now_ns;
}

// Slow flows have a second window between them, which stuck ones cannot take away.
std::uint64_t Scheduler::own_window_bytes(const Flow& flow) const {
  if (is_contended()) return window_.window_bytes() / std::max<std::size_t>(slow_flows_, 1) + 1;
  if (directive().regime == Regime::light) return directive().first_window_bytes;
  return flow.allowance.load(std::memory_order_relaxed)->load(std::memory_order_relaxed);
}

std::uint64_t Scheduler::own_piece_bytes(std::uint64_t window_bytes) const {
  if (is_contended()) return window_.piece_bytes();
  return directive().piece_bytes > 0 ? directive().piece_bytes : std::bit_floor(window_bytes / 4);
}

void Scheduler::observe(Flow& flow, const Timing& timing, std::int64_t now_ns,
                        std::int64_t unwatched_ns) {
  const std::int64_t delay_ns = now_ns - timing.posted_ns;
  if (delay_ns <= 0) return;
  unwatched_ns = std::min(unwatched_ns, delay_ns);
  commitment_.note_absence(unwatched_ns, now_ns);
  if (paths_.are_applied()) observe_path(flow, timing, now_ns, unwatched_ns);
  if (const bool is_slow = is_held_up_elsewhere(flow, timing, now_ns); is_slow || flow.is_slow) {
    set_slow(flow, is_slow);
    if (is_slow) return flow.peer->baseline.observe(delay_ns);
  }
  last_prompt_flow_ = &flow;
  last_prompt_ns_ = now_ns;
  window_.observe({timing.posted_ns, now_ns, delivered_bytes_, timing.retired_bytes, timing.held_ns,
                   unwatched_ns, charged_bytes_ == 0, timing.was_relayed},
                  flow.peer->baseline);
  if (const std::uint64_t bytes = window_.take_calm_bytes())
    calm_until_bytes_ = delivered_bytes_ + bytes;
  if (is_contended()) return;

  const std::uint64_t bytes = flow.horizon.resize(
      *flow.allowance.load(), timing.flow_delivered_bytes, delay_ns, commitment_, now_ns);
  flow.own_allowance.store(bytes, std::memory_order_relaxed);
  flow.allowance.store(&flow.own_allowance, std::memory_order_release);
  if (Peer& peer = *flow.peer; bytes >= peer.allowance || now_ns >= peer.allowance_expiry_ns) {
    peer.allowance.store(bytes, std::memory_order_relaxed);
    peer.allowance_expiry_ns = now_ns + peer_allowance_memory_ns;
  }
  place(flow);
}

void Scheduler::observe_path(Flow& flow, const Timing& timing, std::int64_t now_ns,
                             std::int64_t unwatched_ns) {
  paths_.observe(flow, timing, now_ns, unwatched_ns);
  // Both windows may have moved.
  if (Flow* released = paths_.update(flow, flow.progress, now_ns)) place(*released);
  place(flow);
}

void Scheduler::end_move(Flow& flow, std::int64_t now_ns) {
  paths_.end_move(flow, now_ns);
  place(flow);
}

// Scheduling each of them takes a common host about as long as the link does.
bool Scheduler::has_short_requests() const {
  return static_cast<double>(directive().mean_request_bytes) <
         2_us * directive().fabric.link_bytes_per_ns;
}

// Only another flow that is prompt can show that: else the port itself may have slowed down.
bool Scheduler::is_held_up_elsewhere(const Flow& flow, const Timing& timing,
                                     std::int64_t now_ns) const {
  const std::int64_t delay_ns = now_ns - timing.posted_ns - timing.held_ns;
  return last_prompt_flow_ != &flow && is_contended() && now_ns - last_prompt_ns_ < 2 * delay_ns &&
         delay_ns > slowness * window_.expected_delay_ns(timing.retired_bytes);
}

std::int64_t Scheduler::timeout_ns(std::uint64_t bytes) const {
  return std::clamp(slowness * window_.expected_delay_ns(bytes), 2_ms, 1_s);
}

void Scheduler::check_for_stalls(std::int64_t now_ns) {
  paths_.tend(now_ns, [this](Flow& flow) { place(flow); });
  if (!activation_.has_work()) return;
  std::size_t suspects = 0;
  charged_flows_.for_each([&](Flow& flow) {
    // While a slow flow has the turn, no other can be prompt and show it up.
    const bool overstays =
        &flow == last_served_ && activation_.waiting() > 0 && now_ns > turn_deadline_ns_;
    if (now_ns - flow.progress_ns < stall_timeout_ns()) {
      if (overstays) set_slow(flow, true);
      return;
    }
    ++report_.stalls;
    set_slow(flow, true);
    suspects = suspects_per_slow_flow * slow_flows_;
  });
  for (; suspects > 0 && activation_.waiting() > 1; --suspects) {
    set_slow(activation_.last_waiting(), true);
  }
}

bool Scheduler::steer(const Directive& directive) {
  const bool has_new_regime = directive.regime != window_.directive().regime;
  window_.steer(directive);
  cap_.set(directive.cap_bytes_per_ns);
  whole_requests_cap_.set(is_contended() ? window_.contested_bytes_per_ns() : 0);
  if (has_new_regime || directive.share < 1) calm_until_bytes_ = 0;
  return paths_.steer(directive.fabric) || has_new_regime;
}

Scheduler::Turn Scheduler::next(std::int64_t now_ns) {
  if (ready_.empty() && !activation_.has_work()) return {};
  const double balance_bytes = cap_.is_set() ? cap_.balance_bytes(now_ns) : 0;
  waits_for_cap_ = balance_bytes < 0;
  report_.was_capped |= waits_for_cap_;
  if (waits_for_cap_) return window_.note_capped(now_ns), Turn{};
  Turn turn = next_within_paths(now_ns);
  if (cap_.is_set()) {
    Grant& grant = turn.grant;
    grant.refills = 0;
    grant.may_grow = false;
    grant.room_bytes = std::min(grant.room_bytes, static_cast<std::uint64_t>(balance_bytes) + 1);
    grant.whole_bytes = std::min(grant.whole_bytes, cap_.piece_bytes());
    grant.piece_bytes = std::min(grant.piece_bytes, cap_.piece_bytes());
  }
  return turn;
}

inline Scheduler::Turn Scheduler::next_within_paths(std::int64_t now_ns) {
  for (;;) {
    Turn turn = ready_.empty() ? Turn{} : next_on_its_own(now_ns);
    if (turn.flow == nullptr && activation_.has_work()) turn = next_in_port_window(now_ns);
    if (turn.flow == nullptr || turn.grant.now_ns == 0 || !paths_.are_applied() ||
        paths_.admit(*turn.flow, turn.grant, now_ns))
      return turn;
    // The port's window is not to blame for the rate.
    if (paths_.is_congested(*turn.flow)) window_.note_capped(now_ns);
    place(*turn.flow);
  }
}

Scheduler::Turn Scheduler::next_on_its_own(std::int64_t now_ns) {
  while (!ready_.empty()) {
    Flow& flow = *ready_.front();
    ready_.pop_front();
    flow.is_ready = false;
    const std::uint64_t window_bytes = own_window_bytes(flow);
    const std::uint64_t in_flight_bytes = flow.progress.in_flight_bytes;
    const bool takes_turns = is_contended() && !flow.is_slow;
    if (takes_turns || !flow.progress.has_work || in_flight_bytes >= window_bytes) continue;
    if (!is_contended()) latest_own_window_bytes_ = window_bytes;
    const std::uint64_t piece_bytes = own_piece_bytes(window_bytes);
    return {.flow = &flow,
            .grant = {.direction = direction_,
                      .room_bytes = window_bytes - in_flight_bytes,
                      .window_bytes = window_bytes,
                      .path_bytes = window_bytes,
                      .whole_bytes = is_contended() ? piece_bytes : window_bytes,
                      .piece_bytes = piece_bytes,
                      .signal_bytes = window_bytes / 4,
                      .now_ns = now_ns}};
  }
  return {};
}

Scheduler::Turn Scheduler::next_in_port_window(std::int64_t now_ns) {
  const Limits& limits = window_.limits(now_ns);
  const bool is_full = charged_bytes_ >= limits.window_bytes;
  if (is_full) window_.note_full(activation_.waiting() > 0);
  if (is_full || (whole_requests_cap_.is_set() && whole_requests_cap_.balance_bytes(now_ns) < 0)) {
    report_.was_hungry = true;
    return {};
  }
  if (light_flows_.size() > 0 && may_go_ahead()) return turn_ahead(light_flows_.back());
  const auto [flow, used_bytes] = activation_.next(limits.running_limit);
  turn_bytes_ = limits.turn_bytes;
  if (used_bytes == 0) turn_deadline_ns_ = now_ns + timeout_ns(limits.running_limit * turn_bytes_);
  // A hand-over leaves the link idle for a moment, which is not worth it after a short turn.
  // Nor is it needed while the window fits the shared queue, where the NIC's turns decide nothing.
  const bool overlaps = last_served_ != flow && last_served_ != nullptr &&
                        last_served_->charged_bytes > 0 && limits.running_limit == 1 &&
                        !limits.is_nic_paced && last_run_bytes_ >= limits.turn_bytes / 2 &&
                        limits.window_bytes > directive().first_window_bytes;
  const std::uint64_t turn_left_bytes = turn_bytes_ - std::min(used_bytes, turn_bytes_ - 1);
  const std::size_t running = activation_.running();
  std::uint64_t refill_bytes =
      limits.draining ? 0 : calm_until_bytes_ - std::min(calm_until_bytes_, delivered_bytes_);
  if (activation_.waiting() + running > 1)
    refill_bytes = std::min(refill_bytes, turn_left_bytes / running);
  // With several flows running, each posts a little in its turn.
  const std::uint64_t part_bytes = std::max(
      limits.piece_bytes, limits.window_bytes / (limits.needs_pace ? running : 4 * running));
  std::uint64_t room_bytes =
      std::min(limits.window_bytes - charged_bytes_, running > 1 ? part_bytes : turn_left_bytes);
  // The NIC takes up a pace only once a grant has been posted, so it needs work for that long.
  if (limits.is_nic_paced)
    room_bytes = std::min(room_bytes, std::max(charged_bytes_, 2 * limits.piece_bytes));
  return {.flow = flow,
          .predecessor = overlaps ? last_served_ : nullptr,
          .grant = {.direction = direction_,
                    .room_bytes = room_bytes,
                    .window_bytes = limits.window_bytes,
                    .path_bytes = limits.path_bytes,
                    .whole_bytes = limits.piece_bytes + limits.piece_bytes / 4,
                    .piece_bytes = limits.piece_bytes,
                    .may_grow = directive().piece_bytes == 0,
                    .signal_bytes = limits.signal_bytes,
                    .pace_bytes_per_ns = limits.pace_bytes_per_ns,
                    .unpaced_bytes = bytes_ahead_,
                    .needs_pace = limits.needs_pace,
                    .lane = lane_,
                    .now_ns = now_ns,
                    .refills = static_cast<std::uint32_t>(refill_bytes / limits.piece_bytes)}};
}

Scheduler::Turn Scheduler::next_ahead(Flow& flow, std::int64_t now_ns) {
  if (!flow.progress.has_work || flow.progress.in_flight_bytes >= light_window_bytes) return {};
  // The bulk QPs may themselves be beyond the cap, and far beyond a window that has just shrunk.
  const std::uint64_t bulk_bytes =
      std::max(window_.window_bytes() + window_.piece_bytes(), charged_after_turn_bytes_);
  const bool is_over_cap =
      cap_.is_set() &&
      -cap_.balance_bytes(now_ns) > static_cast<double>(cap_.piece_bytes() + light_window_bytes);
  if (may_go_ahead() && charged_bytes_ < bulk_bytes + light_window_bytes && !is_over_cap)
    return turn_ahead(flow);
  light_flows_.include(flow, is_contended() && !flow.is_slow);
  return {};
}

// Light QPs that kept the window full would shut the others out for ever.
bool Scheduler::may_go_ahead() const {
  return bytes_ahead_ < 4 * light_window_bytes + oversized_bytes_ / 2;
}

// Not timed: it does not keep to drains, so it would spoil the baseline.
Scheduler::Turn Scheduler::turn_ahead(Flow& flow) {
  light_flows_.include(flow, false);
  const std::uint64_t in_flight_bytes = flow.progress.in_flight_bytes;
  return {
      .flow = &flow,
      .grant = {.direction = direction_,
                .room_bytes = light_window_bytes - std::min(in_flight_bytes, light_window_bytes),
                .window_bytes = light_window_bytes,
                .whole_bytes = light_window_bytes,
                .piece_bytes = light_window_bytes,
                .signal_bytes = 1}};
}

void Scheduler::served(const Turn& turn, const Issued& issued) {
  const std::uint64_t bytes = issued.bytes;
  Flow& flow = *turn.flow;
  cap_.charge(bytes);
  const bool was_ahead = turn.grant.now_ns == 0;
  bytes_ahead_ = was_ahead ? bytes_ahead_ + bytes : 0;
  if (was_ahead) window_.note_step();
  if (!was_ahead && paths_.are_applied()) paths_.served(flow, bytes, turn.grant.now_ns);
  if (was_ahead || !is_contended() || flow.is_slow) return;

  if (turn.grant.pace_bytes_per_ns > 0) window_.note_gaps(issued.had_gaps);
  if (issued.was_blocked) window_.note_blocked(charged_bytes_ + bytes);
  if (!issued.was_blocked && bytes < turn.grant.room_bytes)
    window_.note_lone_post(bytes, turn.grant.now_ns);
  whole_requests_cap_.charge(issued.oversized_bytes);
  // No window holds those back, but the rivals must know that it wants its share.
  report_.was_hungry |= issued.oversized_bytes > 0;
  if (bytes > 0) oversized_bytes_ = issued.oversized_bytes;
  charged_after_turn_bytes_ = charged_bytes_ + bytes;
  window_.note_overshoot(oversized_bytes_ > 0 ? charged_after_turn_bytes_ : 0);
  if (std::exchange(last_served_, &flow) != &flow) last_run_bytes_ = 0;
  last_run_bytes_ += bytes;
  report_.resumes += static_cast<std::uint64_t>(flow.is_paused);
  flow.is_paused = activation_.served(flow.place, bytes, turn_bytes_);
  report_.pauses += static_cast<std::uint64_t>(flow.is_paused);
}

// The longer nothing has moved, the less likely it is to move soon.
std::int64_t Scheduler::sweep_interval_ns(std::int64_t now_ns) const {
  if (waits_for_cap_) return RateCap::quantum_ns;
  if (paths_.needs_timer(now_ns)) return paths_.timer_ns(now_ns);
  return std::max(window_.delay_ns(), now_ns - last_progress_ns_) / 4;
}

Scheduler::Sizes Scheduler::sizes() const {
  if (is_contended()) return {window_.window_bytes(), window_.piece_bytes()};
  const bool is_light = directive().regime == Regime::light;
  const std::uint64_t window_bytes =
      is_light ? directive().first_window_bytes : latest_own_window_bytes_;
  return {window_bytes, own_piece_bytes(window_bytes)};
}

}  // namespace perf_shim
