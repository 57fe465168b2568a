#include "perf_shim/runtime/coordinator.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "perf_shim/backend/source_ports.hpp"
#include "perf_shim/base/clock.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

// After a change, reviews start this close together and slow down to the heartbeat.
constexpr std::int64_t first_interval_ns = 500_us;
// They keep their pace this many times, for as long as our rate is still moving.
constexpr int settling_reviews = 8;

// A process that has not paused for this long is taken to go on.
constexpr std::int64_t least_steady_ns = 2_ms;

// One tenant more or less in a crowd is no reason to settle anew.
bool share_has_moved(double before, double after) {
  return std::abs(after - before) > before / Neighbourhood::most_read_in_full;
}

constexpr PerDirection<Directive> bypass{
    {{{.regime = Regime::bypass}, {.regime = Regime::bypass}}}};

}  // namespace

Coordinator::Coordinator(const PortName& name, const Settings& settings, const Tenant& tenant,
                         DecisionLog& log, Backstop& backstop)
    : board_key_(name.board_key),
      link_(name.link),
      settings_(settings),
      port_(backstop, settings.classes_each_qp, name.link.count),
      journal_(log, name.device, name.number, settings),
      classifier_(settings.declared_class, name.link.bytes_per_ns),
      record_{.presence = {.tenant_id = tenant.id,
                           .weight = settings.weight,
                           .latency_target_ns = settings.latency_target_ns,
                           .has_not_asked = !settings.declared_class && !settings.classes_each_qp &&
                                            settings.latency_target_ns == 0},
              .mode = settings.mode,
              .pid = static_cast<std::uint32_t>(getpid()),
              .tenant = tenant.name,
              .device = name.device,
              .rate_cap_bytes_per_ns = settings.rate_cap_bytes_per_ns,
              .weight_is_locked = settings.weight_is_locked,
              .mode_is_locked = settings.mode_is_locked,
              .release = PERF_SHIM_RELEASE,
              .rate_cap_is_locked = settings.rate_cap_is_locked} {
  decisions_ = decide_all();
  steer(true);
}

void Coordinator::review(Board& board, Tally& tally, std::int64_t now_ns) {
  const bool was_dormant = port_.limits().is_dormant;
  const Port::Report report = port_.report();
  if (retired_) return tally.add(report.counters, {}, is_in_contention());
  reviewed_ns_ = now_ns;
  if (settings_.fabric_target_ns > 0) wall_offset_ns_ = wall_clock_ns() - now_ns;
  Totals totals = count(report, now_ns);
  Presence& self = record_.presence;
  const Presence before = self;
  const Mode mode_before = record_.mode;
  const double cap_before = record_.rate_cap_bytes_per_ns;
  classify(report, now_ns);
  watch_delays(report.own_delays, totals, now_ns);
  // A newcomer's first look at a littered board takes long, and its protection must not wait.
  if (before.tenant_class == TenantClass::idle && is_sensitive(self.tenant_class)) {
    record_.written_ns = wall_clock_ns();
    board.publish(board_key_, record_, true);
  }
  const bool is_idle = self.tenant_class == TenantClass::idle;
  if (is_idle) neighbours_.clear();
  const bool reads = !budget_.is_spent() || now_ns - last_read_ns_ >= Board::heartbeat_ns / 2;
  budget_.spend(reads && !is_idle ? read_board(board, now_ns) : 0, now_ns);

  bool changed = self.tenant_class != before.tenant_class || self.qp_class != before.qp_class ||
                 self.never_reads != before.never_reads || self.weight != before.weight ||
                 record_.mode != mode_before || record_.rate_cap_bytes_per_ns != cap_before;
  bool rate_moved = false;
  for (const Direction direction : directions) {
    rate_moved |= measure(direction, report, now_ns);
    changed |= self.load[direction].bulk != before.load[direction].bulk;
  }
  const PerDirection<Decision> previous = decisions_;
  if (std::exchange(has_new_grounds_, false) || changed || !may_keep_decisions())
    decisions_ = decide_all();
  const bool holds_claim = std::ranges::any_of(directions, [&](Direction direction) {
    return self.load[direction].hungry && decisions_[direction].directive.share < 1;
  });
  changed |= std::exchange(holds_claim_, holds_claim) != holds_claim;
  const bool rests = is_idle && report.active_qps == 0;
  steer(rests);
  const std::uint32_t unpaced_qps = port_.unpaced_qps();
  changed |= (std::exchange(record_.unpaced_qps, unpaced_qps) == 0) != (unpaced_qps == 0);
  if (is_idle && unpaced_qps == 0) {
    board.withdraw(board_key_);
  } else {
    const HeldBy held_before = record_.held_by;
    describe(report, now_ns);
    const bool has_new_holder = record_.held_by.congestion != held_before.congestion;
    // A capped tenant's processes divide the cap by their rates.
    const bool rate_matters =
        interval_ns_ < Board::heartbeat_ns || record_.rate_cap_bytes_per_ns > 0;
    board.publish(board_key_, record_, changed || has_new_holder || (rate_moved && rate_matters));
  }

  journal_.note_class(classifier_, report.traffic);
  journal_.note_turns(report.counters, now_ns, is_idle);
  journal_.note_moves(std::exchange(moves_, 0), now_ns, is_idle);
  for (const Direction direction : directions) {
    const Directive& directive = decisions_[direction].directive;
    changed |= directive.regime != previous[direction].directive.regime ||
               share_has_moved(previous[direction].even_share, decisions_[direction].even_share);
    totals.yields +=
        journal_.note_window(direction, decisions_[direction], report.schedulers[direction],
                             port_.sizes(direction), self.load[direction], now_ns);
    journal_.note_peer(direction, report.schedulers[direction].paths.held_by, now_ns);
  }
  tally.add(report.counters, totals, is_in_contention());
  account_.deposit(totals, board.directory(), is_idle, now_ns);

  adjust_interval(changed, rate_moved);
  plan_review(now_ns, rests ? Board::heartbeat_ns : interval_ns_);
  // The request that woke us may not have been counted yet, so only a second look can tell.
  if (rests && was_dormant && unpaced_qps == 0) next_review_ns_ = never;
}

void Coordinator::plan_review(std::int64_t now_ns, std::int64_t interval_ns) {
  next_review_ns_ = now_ns + interval_ns;
  for (const Sample& sample : samples_.values) {
    if (sample.heeds_fabric_from_ns > now_ns)
      next_review_ns_ = std::min(next_review_ns_, sample.heeds_fabric_from_ns);
  }
}

// Before the review changes the regimes.
Totals Coordinator::count(const Port::Report& report, std::int64_t now_ns) {
  if (record_.presence.tenant_class == TenantClass::idle) account_.skip_to(now_ns);
  const auto& [outbound, inbound] = decisions_.values;
  return account_.count(report, {{outbound.directive, inbound.directive}}, is_passive(record_.mode),
                        now_ns);
}

bool Coordinator::waits_for_small_requests() const {
  return is_sensitive(record_.presence.tenant_class) || is_sensitive(record_.presence.qp_class);
}

void Coordinator::watch_delays(const Delays& samples, Totals& totals, std::int64_t now_ns) {
  if (!waits_for_small_requests()) return delays_.finish(now_ns);
  delays_.add(samples, now_ns);
  totals.delay_samples = samples.count;
  totals.delay_ns = static_cast<std::uint64_t>(samples.sum_ns);
}

// A decision weighs every neighbour. In a crowd that has not changed, one that does not press
// against its limits can do with the last.
bool Coordinator::may_keep_decisions() const {
  return neighbours_.size() > Neighbourhood::most_read_in_full && !holds_claim_ &&
         record_.rate_cap_bytes_per_ns == 0 && settings_.fabric_target_ns == 0 &&
         std::ranges::none_of(directions, [&](Direction direction) {
           return record_.presence.load[direction].hungry || samples_[direction].is_aside;
         });
}

void Coordinator::adjust_interval(bool changed, bool rate_moved) {
  if (budget_.is_spent()) {
    interval_ns_ = Board::heartbeat_ns;
  } else if (changed) {
    interval_ns_ = first_interval_ns;
    patience_ = settling_reviews;
  } else if (rate_moved && patience_ > 0) {
    --patience_;
  } else {
    interval_ns_ = std::clamp(2 * interval_ns_, first_interval_ns, Board::heartbeat_ns);
  }
}

void Coordinator::classify(const Port::Report& report, std::int64_t now_ns) {
  for (const Direction direction : directions) {
    if (report.schedulers[direction].was_capped) classifier_.note_capped(direction, now_ns);
  }
  classifier_.observe(report.traffic, now_ns);
  // Each of these QPs is light, whatever they come to together.
  PerDirection<Traffic> sensitive = report.sensitive;
  for (Traffic& traffic : sensitive.values)
    traffic.peak_large_bytes = traffic.final_large_bytes = 0;
  qp_classifier_.observe(sensitive, now_ns);
  Presence& self = record_.presence;
  self.tenant_class = classifier_.tenant_class();
  const bool is_bulk = self.tenant_class == TenantClass::bulk;
  // A bulk process's light QPs keep it on the board when its transfers have ended.
  if (self.tenant_class == TenantClass::idle) self.tenant_class = qp_classifier_.tenant_class();
  self.never_reads = !classifier_.reads();
  self.qp_class = is_bulk ? qp_classifier_.tenant_class() : TenantClass::idle;
}

// Updates our load in one direction. Returns whether its rate has moved by an eighth.
bool Coordinator::measure(Direction direction, const Port::Report& report, std::int64_t now_ns) {
  const Scheduler::Report& scheduled = report.schedulers[direction];
  Sample& sample = samples_[direction];
  Load& load = record_.presence.load[direction];
  sample.traffic.merge(report.traffic[direction]);
  sample.unmanaged.merge(report.unmanaged[direction]);
  sample.hungry |= scheduled.was_hungry;
  sample.capped |= scheduled.was_capped;
  sample.busy_ns += scheduled.busy_ns;
  sample.capacity_bytes_per_ns = scheduled.capacity_bytes_per_ns;
  sample.is_aside = sample.respite.holds(scheduled.yield == Yield::scheduling_is_slow, now_ns);

  // It passes until all hosts try again, as scheduling would cost it rate for nobody's gain.
  if (scheduled.paths.was_needless)
    sample.heeds_fabric_from_ns = fabric_terms(direction).next_retry_ns(now_ns);
  // A shorter time mostly measures the filling of the window, or one burst under the cap.
  const std::int64_t shortest_ns = sample.capped ? 8 * RateCap::quantum_ns : first_interval_ns;
  const std::int64_t elapsed_ns = now_ns - sample.since_ns;
  if (elapsed_ns >= std::clamp(8 * scheduled.delay_ns, shortest_ns, Board::heartbeat_ns)) {
    const Traffic traffic = std::exchange(sample.traffic, {});
    const Traffic unmanaged = std::exchange(sample.unmanaged, {});
    const auto per_ns = [&](std::uint64_t bytes) {
      return static_cast<double>(bytes) / static_cast<double>(elapsed_ns);
    };
    sample.since_ns = now_ns;
    sample.small_bytes_per_ns = per_ns(traffic.small_wire_bytes() - unmanaged.small_wire_bytes());
    record_.status[direction].unmanaged_bytes_per_ns =
        per_ns(unmanaged.small_wire_bytes() + unmanaged.large_bytes);
    load.bytes_per_ns = per_ns(traffic.small_wire_bytes() + traffic.large_bytes);
    const bool hardly_paused = 10 * std::exchange(sample.busy_ns, 0) > 9 * elapsed_ns;
    sample.steady_ns = hardly_paused ? sample.steady_ns + elapsed_ns : 0;
    load.capped = std::exchange(sample.capped, false) && hardly_paused;
    load.hungry =
        std::exchange(sample.hungry, false) && sample.steady_ns >= least_steady_ns && !load.capped;
    const std::uint64_t requests = sample.flooding ? traffic.requests() : traffic.large_requests;
    const std::uint64_t bytes = traffic.large_bytes + (sample.flooding ? traffic.small_bytes : 0);
    sample.mean_request_bytes = requests > 0 ? bytes / requests : 0;
    sample.flooding = !is_declared_sensitive(settings_) &&
                      is_flooding(direction, record_.presence, neighbours_,
                                  sample.small_bytes_per_ns, sample.flooding);
  }
  if (load.hungry && !port_.has_pending_work()) load.hungry = false;
  load.bulk = classifier_.is_bulk(direction) || sample.flooding;
  load.base_delay_ns = scheduled.base_delay_ns;
  // Not since the last review, or a drift would never be announced.
  const bool has_moved =
      std::abs(load.bytes_per_ns - sample.noted_bytes_per_ns) > sample.noted_bytes_per_ns / 8;
  if (has_moved) sample.noted_bytes_per_ns = load.bytes_per_ns;
  return load.bulk && has_moved;
}

// Returns what it cost, in records read.
int Coordinator::read_board(Board& board, std::int64_t now_ns) {
  last_read_ns_ = now_ns;
  const std::uint64_t tenant_id = record_.presence.tenant_id;
  const Board::View view = board.read(board_key_, tenant_id, wall_clock_ns());
  const Mode mode_before = record_.mode;
  if (view.orders) {
    const Rulings rulings = obey(*view.orders, settings_, tenant_id, geteuid());
    record_.presence.weight = rulings.weight.value;
    record_.mode = rulings.mode.value;
    record_.rate_cap_bytes_per_ns = rulings.rate_cap_bytes_per_ns.value;
    journal_.note_rulings(rulings);
  }
  if (!view.has_changed && !neighbours_.empty() && record_.mode == mode_before) return view.cost;
  has_new_grounds_ = true;
  if (journal_.is_on() && waits_for_small_requests())
    delays_.note_neighbours(view.records, tenant_id, now_ns);
  neighbours_.clear();
  for (const Record* record : view.records) {
    if (is_passive(record_.mode) || !is_passive(record->mode))
      neighbours_.push_back(record->presence);
  }
  return view.cost;
}

// Fills in what the record holds for `perf-shim top`.
void Coordinator::describe(const Port::Report& report, std::int64_t now_ns) {
  record_.written_ns = wall_clock_ns();
  record_.delay = waits_for_small_requests() ? delays_.recent(now_ns) : Record::Delay{};
  std::size_t paused_qps = 0;
  record_.held_by = {};
  for (const Direction direction : directions) {
    const Scheduler::Report& scheduled = report.schedulers[direction];
    Record::Status& shown = record_.status[direction];
    const bool is_timed = !is_passive(record_.mode) && scheduled.delay_ns > 0 &&
                          report.traffic[direction].large_bytes > 0;
    shown.added_delay_ns = is_timed ? scheduled.delay_ns - scheduled.base_delay_ns : 0;
    const Load& load = record_.presence.load[direction];
    if (record_.delay.mean_ns > 0 && !load.bulk && load.bytes_per_ns > 0)
      shown.added_delay_ns = record_.delay.mean_ns - record_.delay.least_ns;
    record_.held_by.take_worse(scheduled.paths.held_by);
    if (is_paced(shown.regime)) paused_qps += scheduled.paused_flows;
  }
  // Between two turns all of them are in line, but the first is not waiting for another.
  paused_qps = std::min(paused_qps, std::max<std::size_t>(report.active_qps, 1) - 1);
  record_.paused_qps = static_cast<std::uint32_t>(paused_qps);
  record_.running_qps = static_cast<std::uint32_t>(report.active_qps - paused_qps);
}

FabricTerms Coordinator::fabric_terms(Direction direction) const {
  const std::int64_t target_ns = settings_.fabric_target_ns;
  // Once its short transmit queue is full, a responder serves its readers in turn, and they no
  // longer see each other's delay. So they keep less.
  return {.target_ns = direction == Direction::inbound ? (target_ns + 1) / 2 : target_ns,
          .is_applied = reviewed_ns_ >= samples_[direction].heeds_fabric_from_ns,
          .moves_paths = moves_paths_,
          .wall_offset_ns = wall_offset_ns_};
}

void Coordinator::move_paths() {
  if (settings_.spread_paths != SpreadPaths::move) return;
  port_.move_paths([this](ibv_qp* qp) {
    if (!moves_paths_) return;
    const int error = move_to_next_source_port(qp);
    moves_ += static_cast<std::uint64_t>(error == 0);
    // Any other error may be that of one QP that has just failed.
    if (error != EOPNOTSUPP && (error == 0 || has_moved_a_path_))
      return static_cast<void>(has_moved_a_path_ = true);
    moves_paths_ = false;
    warn({record_.device, " cannot change a connected QP's source port (", error_text(error),
          "), so paths stay as they were chosen"});
  });
}

PerDirection<Decision> Coordinator::decide_all() const {
  PerDirection<Decision> decisions;
  for (const Direction direction : directions) {
    const Sample& sample = samples_[direction];
    decisions[direction] =
        decide(direction, record_.presence, neighbours_,
               {.link = link_,
                .shown_bytes_per_ns = sample.capacity_bytes_per_ns,
                .always_protect = record_.mode == Mode::always,
                .declared_sensitive = is_declared_sensitive(settings_),
                .flooding = sample.flooding,
                .scheduling_is_slow = sample.is_aside,
                .fixed_piece_bytes = settings_.chunk_bytes,
                .mean_request_bytes = sample.mean_request_bytes,
                .cap_bytes_per_ns = record_.rate_cap_bytes_per_ns,
                .small_bytes_per_ns = sample.small_bytes_per_ns,
                .unmanaged_bytes_per_ns = record_.status[direction].unmanaged_bytes_per_ns,
                .was_charging_small = decisions_[direction].directive.charge_small,
                .fabric = fabric_terms(direction)});
  }
  return decisions;
}

void Coordinator::steer(bool is_idle) {
  PerDirection<Directive> directives = bypass;
  for (const Direction direction : directions) {
    if (!is_passive(record_.mode)) directives[direction] = decisions_[direction].directive;
    directives[direction].fabric.target_ns = fabric_terms(direction).target_ns;
    directives[direction].first_window_bytes = short_burst_bytes(link_.bytes_per_ns);
    record_.status[direction].regime = directives[direction].regime;
  }
  port_.steer(directives, is_idle);
}

void Coordinator::take_news(Board& board) {
  if (board.take_news(board_key_) && is_listening()) next_review_ns_ = 0;
}

void Coordinator::retire(Board& board, Tally& tally) {
  retired_ = true;
  holds_claim_ = false;
  next_review_ns_ = never;
  port_.steer(bypass, false);
  board.withdraw(board_key_);
  const Port::Report report = port_.report();
  const std::int64_t now_ns = monotonic_ns();
  Totals totals = count(report, now_ns);
  watch_delays(report.own_delays, totals, now_ns);
  delays_.finish(now_ns);
  journal_.note_turns(report.counters, now_ns, true);
  journal_.note_moves(std::exchange(moves_, 0), now_ns, true);
  for (const Direction direction : directions) journal_.note_peer(direction, {}, never);
  tally.add(report.counters, totals, is_in_contention());
  account_.deposit(totals, board.directory(), true, now_ns);
}

}  // namespace perf_shim
