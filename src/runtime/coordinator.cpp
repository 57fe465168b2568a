#include "perf_shim/runtime/coordinator.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "perf_shim/base/clock.hpp"

namespace perf_shim {
namespace {

// After a change, reviews start this close together and slow down to the heartbeat.
constexpr std::int64_t first_interval_ns = 500_us;
// They keep their pace this many times, for as long as our rate is still moving.
constexpr int settling_reviews = 8;
// We spend at most one part in this many reading the board, however often it changes.
constexpr std::int64_t read_cost_ratio = 50;

constexpr PerDirection<Directive> bypass{
    {{{.regime = Regime::bypass}, {.regime = Regime::bypass}}}};

PerDirection<Directive> directives_of(const PerDirection<Decision>& decisions) {
  return {{decisions.values[0].directive, decisions.values[1].directive}};
}

}  // namespace

Coordinator::Coordinator(const PortName& name, const Settings& settings, const Tenant& tenant,
                         Board& board, DecisionLog& log, Wakeup& wakeup)
    : board_key_(name.board_key),
      settings_(settings),
      board_(board),
      port_(wakeup),
      journal_(log, name.device, name.number, settings.mode != Mode::observe),
      classifier_(settings.declared_class),
      record_{.presence = {.tenant_id = tenant.id, .weight = settings.weight},
              .observing = settings.mode == Mode::observe,
              .pid = static_cast<std::uint32_t>(getpid()),
              .tenant = tenant.name} {
  port_.steer(record_.observing ? bypass : directives_of(decide_all()));
}

Counters Coordinator::review(std::int64_t now_ns) {
  const Port::Report report = port_.report();
  if (retired_) return report.counters;
  Presence& self = record_.presence;
  const Presence before = self;
  classifier_.observe(report.traffic, now_ns);
  self.tenant_class = classifier_.tenant_class();
  const bool is_idle = self.tenant_class == TenantClass::idle;
  if (is_idle) {
    neighbours_.clear();
  } else if (now_ns >= next_read_ns_) {
    read_board(now_ns);
  }

  bool changed = self.tenant_class != before.tenant_class;
  bool rate_moved = false;
  for (const Direction direction : directions) {
    rate_moved |= measure(direction, report, now_ns);
    changed |= self.load[direction].bulk != before.load[direction].bulk;
  }
  record_.written_ns = wall_clock_ns();
  if (is_idle) {
    board_.withdraw(board_key_);
  } else {
    const bool settling = interval_ns_ < Board::heartbeat_ns;
    board_.publish(board_key_, record_, changed || (rate_moved && settling));
  }

  const PerDirection<Decision> previous = std::exchange(decisions_, decide_all());
  if (!record_.observing) port_.steer(directives_of(decisions_));
  journal_.note_class(classifier_, report.traffic);
  journal_.note_turns(report.counters, now_ns, is_idle);
  for (const Direction direction : directions) {
    const Directive& directive = decisions_[direction].directive;
    changed |= directive.regime != previous[direction].directive.regime ||
               directive.share != previous[direction].directive.share;
    Lane::Report lane = report.lanes[direction];
    lane.window_bytes = port_.window_bytes(direction);
    if (directive.piece_bytes > 0) lane.piece_bytes = directive.piece_bytes;
    journal_.note_lane(direction, decisions_[direction], lane, self.load[direction], now_ns);
    if (is_paced(directive.regime) && report.backend_taking_turns != nullptr) {
      report.backend_taking_turns->prepare_hand_over();
    }
  }

  if (changed) {
    interval_ns_ = first_interval_ns;
    patience_ = settling_reviews;
  } else if (rate_moved && patience_ > 0) {
    --patience_;
  } else {
    interval_ns_ = std::clamp(2 * interval_ns_, first_interval_ns, Board::heartbeat_ns);
  }
  next_review_ns_ = is_idle && !report.has_active_qps ? never : now_ns + interval_ns_;
  return report.counters;
}

// Updates our load in one direction. Returns whether its rate has moved by a quarter.
bool Coordinator::measure(Direction direction, const Port::Report& report, std::int64_t now_ns) {
  const Lane::Report& lane = report.lanes[direction];
  Meter& meter = meters_[direction];
  Load& load = record_.presence.load[direction];
  const double previous_bytes_per_ns = load.bytes_per_ns;
  meter.traffic.merge(report.traffic[direction]);
  meter.hungry |= lane.was_hungry;

  // A rate over fewer round trips mostly measures the filling of the window.
  const std::int64_t elapsed_ns = now_ns - meter.since_ns;
  if (elapsed_ns >= std::clamp(8 * lane.delay_ns, first_interval_ns, Board::heartbeat_ns)) {
    const Traffic traffic = std::exchange(meter.traffic, {});
    const auto per_ns = [&](std::uint64_t bytes) {
      return static_cast<double>(bytes) / static_cast<double>(elapsed_ns);
    };
    meter.since_ns = now_ns;
    meter.small_bytes_per_ns = per_ns(traffic.small_wire_bytes());
    load.bytes_per_ns = meter.small_bytes_per_ns + per_ns(traffic.large_bytes);
    load.hungry = std::exchange(meter.hungry, false);
    const std::uint64_t requests = meter.flooding ? traffic.requests() : traffic.large_requests;
    const std::uint64_t bytes = traffic.large_bytes + (meter.flooding ? traffic.small_bytes : 0);
    meter.mean_request_bytes = requests > 0 ? bytes / requests : 0;
    meter.flooding =
        !is_declared_sensitive(settings_) && is_flooding(direction, record_.presence, neighbours_,
                                                         meter.small_bytes_per_ns, meter.flooding);
  }
  load.bulk = classifier_.is_bulk(direction) || meter.flooding;
  load.base_delay_ns = lane.base_delay_ns;
  return load.bulk &&
         std::abs(load.bytes_per_ns - previous_bytes_per_ns) > previous_bytes_per_ns / 4;
}

void Coordinator::read_board(std::int64_t now_ns) {
  neighbours_.clear();
  for (const Record& record : board_.read(board_key_, wall_clock_ns())) {
    if (record_.observing || !record.observing) neighbours_.push_back(record.presence);
  }
  const std::int64_t cost_ns = monotonic_ns() - now_ns;
  next_read_ns_ = now_ns + std::min(read_cost_ratio * cost_ns, Board::heartbeat_ns / 2);
}

PerDirection<Decision> Coordinator::decide_all() const {
  PerDirection<Decision> decisions;
  for (const Direction direction : directions) {
    decisions[direction] = decide(direction, record_.presence, neighbours_,
                                  {.always_protect = settings_.mode == Mode::always,
                                   .declared_sensitive = is_declared_sensitive(settings_),
                                   .flooding = meters_[direction].flooding,
                                   .fixed_piece_bytes = settings_.chunk_bytes,
                                   .mean_request_bytes = meters_[direction].mean_request_bytes});
  }
  return decisions;
}

void Coordinator::note_board_change() {
  if (next_review_ns_ != never) next_review_ns_ = std::min(next_review_ns_, next_read_ns_);
}

Counters Coordinator::retire() {
  retired_ = true;
  next_review_ns_ = never;
  port_.steer(bypass);
  board_.withdraw(board_key_);
  const Counters counters = port_.report().counters;
  journal_.note_turns(counters, monotonic_ns(), true);
  return counters;
}

}  // namespace perf_shim
