#include "perf_shim/queue/port.hpp"

#include <algorithm>
#include <mutex>

#include "perf_shim/base/clock.hpp"

namespace perf_shim {
namespace {

constexpr std::int64_t min_sweep_interval_ns = 10_us;
constexpr std::int64_t max_sweep_interval_ns = commit_horizon_ns / 4;
// A sample takes requests off the shortest path, so it waits for one of these to pass.
constexpr std::uint64_t requests_between_samples = 16384;
constexpr std::int64_t longest_between_samples_ns = 300_ms;
// For a review. The classifier can tell no rate from much shorter times.
constexpr std::int64_t least_between_askings_ns = 1_ms;
constexpr int chances_for_sample = 128;  // not every request is signalled

// They take a common host as long as a small step waits behind bulk without us.
constexpr int looks_in_long_poll = 32;
constexpr auto look = [](Backlog& /*backlog*/) {};

void merge(PerDirection<Traffic>& total, const PerDirection<Traffic>& part) {
  for (const Direction direction : directions) total[direction].merge(part[direction]);
}

QueuePair* managed(CountedQp& qp) {
  return qp.is_managed() ? static_cast<QueuePair*>(&qp) : nullptr;
}
Puller* puller_of(CountedQp& qp) {
  return qp.kind == CountedQp::Kind::puller ? static_cast<Puller*>(&qp) : nullptr;
}

QueuePair& owner_of(const Flow& flow) { return *static_cast<QueuePair*>(flow.owner); }

// Little enough that it need not wait for the turns of its process's bulk QPs.
bool is_light(QueuePair& qp) {
  if (qp.classifier) return qp.classifier->tenant_class() != TenantClass::bulk;
  const std::uint64_t bytes = qp.slots().outstanding_large_bytes();
  return bytes > 0 && bytes <= light_window_bytes && qp.slots().in_flight() <= 1;
}

void note_final_state(const Slots& slots, PerDirection<Traffic>& traffic) {
  const std::uint32_t requests = slots.in_flight();
  const std::uint64_t bytes =
      slots.outstanding_large_bytes() * requests / std::max({slots.outstanding(), requests, 1U});
  for (Traffic& sent : traffic.values) {
    if (sent.requests() > 0) sent.peak_requests = std::max(requests, 1U);
    if (sent.large_requests > 0) sent.final_large_bytes = bytes;
  }
}

}  // namespace

Port::Port(Backstop& backstop, bool classes_each_qp, std::uint32_t links)
    : limits_{.backstop = &backstop}, backstop_(backstop), classes_each_qp_(classes_each_qp) {
  for (std::uint32_t lane = 0; lane < links * directions.size(); ++lane) {
    const Direction direction = directions[lane % directions.size()];
    schedulers_.push_back(std::make_unique<Scheduler>(direction, lane, caps_[direction]));
  }
}

void Port::attach(CountedQp& qp, const PeerId& peer, std::uint32_t serial) {
  const std::lock_guard guard(lock_);
  // Now, so that the data path never allocates for these.
  qps_.reserve(qps_.size() + 1);
  if (QueuePair* pair = managed(qp)) {
    tended_qps_.reserve(qps_.size() + 1);
    watched_cqs_.reserve(cqs_.size() + 1);
    if (classes_each_qp_) qp.classifier = std::make_unique<Classifier>(std::nullopt);
    CqUse& use = cqs_.try_emplace(&pair->send_cq, CqUse{&pair->send_cq}).first->second;
    join_schedulers(pair->flows(), pair, peer, serial);
    ++use.attached_qps;
  }
  qps_.include(qp, true);
  qp.port = this;
}

void Port::join_schedulers(PerDirection<Flow>& flows, void* owner, const PeerId& peer,
                           std::uint32_t serial) try {
  std::size_t lane = serial * directions.size() % schedulers_.size();
  for (Flow& flow : flows.values) {
    flow.owner = owner;
    schedulers_[lane++]->add(flow, peer);
  }
} catch (const std::bad_alloc&) {
  leave_schedulers(flows);
  throw;
}

void Port::leave_schedulers(PerDirection<Flow>& flows) {
  for (Flow& flow : flows.values) {
    if (flow.allowance != nullptr) flow.scheduler->remove(flow);
  }
}

void Port::detach(CountedQp& qp) {
  const std::lock_guard guard(lock_);
  const std::int64_t now_ns = monotonic_ns();
  harvest(qp, departed_, now_ns);
  qps_.include(qp, false);
  qp.port = nullptr;
  QueuePair* pair = managed(qp);
  if (pair == nullptr) return;
  leave_schedulers(pair->flows());
  note_standing(*pair, {});
  if (--cqs_.at(&pair->send_cq).attached_qps == 0) cqs_.erase(&pair->send_cq);
  dispatch(now_ns);
}

void Port::attend(QueuePair& qp) {
  const std::lock_guard guard(lock_);
  if (qp.port != this) return;
  const std::int64_t now_ns = monotonic_ns();
  const bool is_bypassed = schedulers_.front()->directive().regime == Regime::bypass;
  const auto release_if_bypassed = [&](Backlog& backlog) {
    if (is_bypassed) backlog.release();
  };
  update(qp, qp.queue.with_backlog(release_if_bypassed), now_ns);
  const bool goes_ahead = is_light(qp);
  bool wants_review = goes_ahead && qp.classifier && !std::exchange(had_sensitive_qps_, true);
  for (Flow& flow : qp.flows().values) {
    Scheduler& scheduler = *flow.scheduler;
    if (goes_ahead && (qp.classifier || scheduler.is_busy_besides(flow)))
      serve(scheduler, scheduler.next_ahead(flow, now_ns), now_ns);
  }
  dispatch(now_ns);
  for (const Flow& flow : qp.flows().values) {
    const bool has_outgrown_light =
        flow.scheduler->directive().regime == Regime::light && flow.progress.is_busy();
    if (!has_outgrown_light || has_asked_for_review_ || now_ns < next_asking_ns_) continue;
    wants_review = has_asked_for_review_ = true;
    next_asking_ns_ = now_ns + least_between_askings_ns;
  }
  if (wants_review) backstop_.request(backstop_.review_wanted);
}

void Port::attend(QueuePair& qp, const Timing& timing, Look look_kind, bool has_more_news) {
  const std::lock_guard guard(lock_);
  if (qp.port != this) return;
  const std::int64_t now_ns = monotonic_ns();
  update(qp, qp.queue.with_backlog(look), now_ns);
  observe(qp.flows()[timing.direction], timing, look_kind, now_ns);
  if (!has_more_news) dispatch(now_ns);
}

void Port::observe(Flow& flow, const Timing& timing, Look look_kind, std::int64_t now_ns) {
  const std::int64_t since_ns = now_ns - std::exchange(last_look_ns_, now_ns);
  if (look_kind != Look::same) unwatched_ns_ = look_kind == Look::late ? since_ns : 0;
  looks_in_poll_ = look_kind == Look::same ? looks_in_poll_ + 1 : 0;
  if (timing.posted_ns == 0) return;
  if (looks_in_poll_ >= looks_in_long_poll) flow.scheduler->note_long_poll();
  flow.scheduler->observe(flow, timing, now_ns, unwatched_ns_);
  if (flow.scheduler->wants_review()) backstop_.request(backstop_.review_wanted);
}

inline void Port::update(QueuePair& qp, const SendQueue::Status& status, std::int64_t now_ns) {
  for (const Direction direction : directions) {
    Flow& flow = qp.flows()[direction];
    // Most QPs never use one of their two directions.
    const Flow::Progress& progress = status.flows[direction];
    if (progress.has_work || flow.progress != progress)
      flow.scheduler->update(flow, progress, now_ns);
  }
  note_standing(qp, status);
}

inline void Port::note_standing(QueuePair& qp, const SendQueue::Status& status) {
  tended_qps_.include(qp, status.needs_tending);
  if (std::exchange(qp.is_pending, status.is_pending) != status.is_pending) {
    status.is_pending ? ++pending_qps_ : --pending_qps_;
  }
  if (std::exchange(qp.is_scheduled, status.is_scheduled) == status.is_scheduled) return;
  qp.holds_memory = true;
  CqUse& use = cqs_.at(&qp.send_cq);
  status.is_scheduled ? ++use.scheduled_qps : --use.scheduled_qps;
  watched_cqs_.include(use, use.scheduled_qps > 0);
}

void Port::dispatch(std::int64_t now_ns) {
  // A QP's next request may go the other way, so go on until both directions are at rest.
  bool is_clock_stale = false;
  for (bool has_served = true; has_served;) {
    has_served = false;
    for (const auto& scheduler : schedulers_) {
      if (!scheduler->has_work()) continue;
      Scheduler::Turn turn = scheduler->next(now_ns);
      if (turn.flow == nullptr) continue;
      if (std::exchange(is_clock_stale, true)) now_ns = monotonic_ns();
      if (turn.grant.now_ns != 0) turn.grant.now_ns = now_ns;
      serve(*scheduler, turn, now_ns);
      has_served = true;
    }
  }
  if (!has_pending_work()) return;
  backstop_.request(backstop_.sweeps_wanted);
  if (follows_paths_ && std::ranges::any_of(schedulers_, [&](auto& each) {
        return each->paths().needs_timer(now_ns);
      }))
    backstop_.request(backstop_.timers_wanted);
}

void Port::serve(Scheduler& scheduler, const Scheduler::Turn& turn, std::int64_t now_ns) {
  if (turn.flow == nullptr) return;
  if (turn.flow->is_pulled) return serve_pulled(scheduler, turn, now_ns);
  QueuePair& qp = owner_of(*turn.flow);
  // Without a hand-over, the old flow's last pieces and the new flow's first would run side by
  // side, and the tenant would have two places in the NIC's rotation.
  std::optional<Sender::Ticket> ticket;
  if (turn.predecessor != nullptr && !turn.predecessor->is_pulled) {
    QueuePair& predecessor = owner_of(*turn.predecessor);
    const auto resume = [&](Backlog& backlog) {
      ticket = backlog.resume_successor(now_ns + scheduler.stall_timeout_ns());
    };
    if (&predecessor.backend == &qp.backend)
      update(predecessor, predecessor.queue.with_backlog(resume), now_ns);
  }
  Issued issued;
  const Backlog::Means means{batch_, qp.queue.max_reads(),
                             pending_qps_ * directions.size() / schedulers_.size()};
  const SendQueue::Status status = qp.queue.with_backlog([&](Backlog& backlog) {
    if (ticket) backlog.park(*ticket);
    issued = backlog.issue(turn.grant, means);
  });
  scheduler.served(turn, issued);
  update(qp, status, now_ns);
}

void Port::for_each_scheduled(auto use) {
  const std::int64_t now_ns = monotonic_ns();
  qps_.for_each([&](CountedQp& each) {
    if (Puller* puller = puller_of(each)) puller->is_called = true;
    QueuePair* qp = managed(each);
    if (qp == nullptr || !qp->is_scheduled) return;
    update(*qp, qp->queue.with_backlog(use), now_ns);
    for (Flow& flow : qp->flows().values) flow.scheduler->place(flow);
  });
  dispatch(now_ns);
}

void Port::release_backlogs_using(std::uint32_t lkey) {
  const std::lock_guard guard(lock_);
  for_each_scheduled([&](Backlog& backlog) { backlog.release_if_using(lkey); });
}

void Port::list_watched_cqs(std::vector<CompletionQueue*>& cqs) {
  const std::lock_guard guard(lock_);
  watched_cqs_.for_each([&](const CqUse& use) { cqs.push_back(use.cq); });
}

void Port::move_paths(const std::function<void(ibv_qp*)>& move) {
  std::unique_lock guard(lock_);
  for (const auto& scheduler : schedulers_) {
    while (Flow* flow = scheduler->paths().next_to_move()) {
      // Packets that overtook each other would have to be sent again.
      QueuePair& qp = owner_of(*flow);
      bool is_quiet = false;
      qp.queue.with_backlog([&](Backlog& backlog) { is_quiet = backlog.is_all_waiting(); });
      guard.unlock();
      if (is_quiet) move(qp.queue.sender().qp());
      guard.lock();
      scheduler->end_move(*flow, monotonic_ns());
    }
  }
}

Port::NextSweep Port::sweep() {
  const std::lock_guard guard(lock_);
  const std::int64_t now_ns = monotonic_ns();
  tended_qps_.for_each([&](QueuePair& qp) {
    update(qp, qp.queue.with_backlog([&](Backlog& backlog) { backlog.tend(now_ns); }), now_ns);
  });
  for (const auto& scheduler : schedulers_) {
    // Refills are progress too.
    scheduler->for_each_charged([&](Flow& flow) {
      if (!flow.is_pulled) update(owner_of(flow), owner_of(flow).queue.with_backlog(look), now_ns);
    });
    scheduler->check_for_stalls(now_ns);
  }
  dispatch(now_ns);

  std::int64_t interval_ns = max_sweep_interval_ns;
  bool is_timer = false;
  for (const auto& scheduler : schedulers_) {
    interval_ns = std::min(interval_ns, scheduler->sweep_interval_ns(now_ns));
    is_timer |= scheduler->paths().needs_timer(now_ns);
  }
  return {std::max(interval_ns, min_sweep_interval_ns), is_timer};
}

void Port::steer(const PerDirection<Directive>& directives, bool is_idle) {
  const std::lock_guard guard(lock_);
  bool has_new_regime = false;
  for (const auto& scheduler : schedulers_)
    has_new_regime |= scheduler->steer(directives[scheduler->direction()]);
  for (const Direction direction : directions) {
    const Directive& directive = directives[direction];
    follows_paths_ |= directive.fabric.is_applied;
    PassingLimits::Limit& limit = limits_.directions[direction];
    limit.schedules_small = directive.charge_small;
    limit.is_capped = directive.cap_bytes_per_ns > 0;
    limit.least_bytes = directive.regime == Regime::bypass ? PassingLimits::everything : 0;
    limit.most_bytes = directive.most_passing_bytes();
  }
  limits_.is_dormant = is_idle;
  limits_.open_for_small();
  qps_.for_each([](CountedQp& each) {
    if (QueuePair* qp = managed(each)) qp->queue.admission().forget_precedents();
  });
  if (!has_new_regime) return dispatch(monotonic_ns());
  for_each_scheduled([&](Backlog& backlog) {
    if (directives[Direction::outbound].regime == Regime::bypass) backlog.release();
  });
}

Scheduler::Sizes Port::sizes(Direction direction) {
  const std::lock_guard guard(lock_);
  return schedulers_[static_cast<std::size_t>(direction)]->sizes();
}

void Port::harvest(CountedQp& qp, Report& report, std::int64_t now_ns) {
  PerDirection<Traffic> traffic;
  Counters counters;
  qp.meter.harvest(traffic, counters);
  if (const std::int64_t delay_ns = qp.meter.timed.delay_ns.exchange(0))
    report.own_delays.add(delay_ns);
  if (QueuePair* pair = managed(qp)) note_final_state(pair->slots(), traffic);
  if (qp.classifier) qp.classifier->observe(traffic, now_ns);
  if (qp.classifier && is_sensitive(qp.classifier->tenant_class())) {
    merge(report.sensitive, traffic);
    had_sensitive_qps_ = true;
  }
  if (qp.kind >= CountedQp::Kind::unmanaged) {
    counters.unmanaged_requests = std::exchange(counters.requests, 0);
    for (const Direction direction : directions) {
      Traffic& sent = traffic[direction];
      counters.unmanaged_bytes += sent.small_bytes + sent.large_bytes;
      if (qp.kind == CountedQp::Kind::unmanaged)
        estimate_outstanding(sent, now_ns - last_report_ns_);
      if (classes_each_qp_) report.sensitive[direction].small_requests += sent.small_requests;
    }
    merge(report.unmanaged, traffic);
  }
  merge(report.traffic, traffic);
  report.counters += counters;
}

void Port::plan_sample(std::uint64_t requests, std::int64_t now_ns) {
  if (unsampled_requests_ == 0) unsampled_since_ns_ = now_ns;
  unsampled_requests_ += requests;
  const bool is_due = requests > 0 && (unsampled_requests_ >= requests_between_samples ||
                                       now_ns - unsampled_since_ns_ >= longest_between_samples_ns);
  if (is_due) unsampled_requests_ = 0;
  if (is_due || requests == 0) limits_.sample_chances = is_due ? chances_for_sample : 0;
  limits_.open_for_small();
}

Port::Report Port::report() {
  const std::lock_guard guard(lock_);
  const std::int64_t now_ns = monotonic_ns();
  Report report = std::exchange(departed_, {});
  had_sensitive_qps_ = false;
  qps_.for_each([&](CountedQp& each) {
    QueuePair* qp = managed(each);
    const bool has_news = each.meter.has_news();
    if (has_news) harvest(each, report, now_ns);
    if (Puller* puller = puller_of(each)) {
      report.active_qps += std::max(puller->pending_queues, static_cast<std::size_t>(has_news));
      report.counters.neglected_workers +=
          static_cast<std::uint64_t>(is_neglected(*puller, now_ns));
    }
    if (qp == nullptr) return;
    report.active_qps += static_cast<std::size_t>(has_news || qp->is_pending);
    if (!has_news && !qp->is_scheduled && std::exchange(qp->holds_memory, false)) qp->queue.trim();
  });
  last_report_ns_ = now_ns;
  plan_sample(report.counters.requests, now_ns);

  bool was_held_back = false;
  for (const auto& scheduler : schedulers_) {
    const Scheduler::Report own = scheduler->report(now_ns);
    report.schedulers[scheduler->direction()].merge(own);
    report.traffic[scheduler->direction()].filled_window |=
        own.was_hungry && scheduler->directive().regime == Regime::light;
    was_held_back |= own.was_hungry || own.was_capped;
    report.counters += {.pauses = own.pauses, .resumes = own.resumes, .stalls = own.stalls};
  }
  // Again only after a quiet interval, or a job on the edge of light would keep the thread busy.
  has_asked_for_review_ &= was_held_back;
  return report;
}

}  // namespace perf_shim
