#include "perf_shim/queue/port.hpp"

#include <algorithm>
#include <bit>
#include <mutex>

#include "perf_shim/base/clock.hpp"

namespace perf_shim {
namespace {

constexpr std::int64_t min_sweep_interval_ns = 10_us;
constexpr std::int64_t max_sweep_interval_ns = commit_horizon_ns / 4;

bool needs_watching(const QueuePair& qp) {
  return qp.is_pending || std::ranges::any_of(qp.flows.values, [](const Flow& flow) {
           return flow.lease_bytes > 0;
         });
}

void merge(PerDirection<Traffic>& total, const PerDirection<Traffic>& part) {
  for (const Direction direction : directions) total[direction].merge(part[direction]);
}

}  // namespace

Port::Port(Wakeup& wakeup, bool classes_each_qp)
    : wakeup_(wakeup),
      classes_each_qp_(classes_each_qp),
      lanes_{{Lane(Direction::outbound, direct_[Direction::outbound], counters_),
              Lane(Direction::inbound, direct_[Direction::inbound], counters_)}} {}

void Port::attach(QueuePair& qp, std::uint64_t peer) {
  const std::lock_guard guard(lock_);
  // Now, so that the data path never allocates for these lists.
  watched_.reserve(std::bit_ceil(attached_qps_ + 1));
  active_.reserve(std::bit_ceil(attached_qps_ + 1));
  if (classes_each_qp_) qp_classes_.insert_or_assign(&qp, Classifier(std::nullopt));
  for (Flow& flow : qp.flows.values) flow.owner = &qp;
  lane(Direction::outbound).add(qp.flows[Direction::outbound], peer);
  try {
    lane(Direction::inbound).add(qp.flows[Direction::inbound], peer);
  } catch (const std::bad_alloc&) {
    lane(Direction::outbound).remove(qp.flows[Direction::outbound]);
    throw;
  }
  ++attached_qps_;
  qp.port = this;
}

void Port::detach(QueuePair& qp) {
  const std::lock_guard guard(lock_);
  qp.port = nullptr;
  --attached_qps_;
  qp_classes_.erase(&qp);
  qp.queue.harvest(departed_traffic_, counters_);
  for (const Direction direction : directions) lane(direction).remove(qp.flows[direction]);
  if (std::exchange(qp.is_pending, false)) --pending_qps_;
  if (std::exchange(qp.is_watched, false)) std::erase(watched_, &qp);
  if (std::exchange(qp.is_active, false)) std::erase(active_, &qp);
  dispatch(monotonic_ns());
}

void Port::attend(QueuePair& qp) {
  const std::lock_guard guard(lock_);
  if (qp.port != this) return;
  const bool is_new = !std::exchange(qp.is_active, true);
  if (is_new) active_.push_back(&qp);
  if (lane(Direction::outbound).regime() == Regime::bypass) qp.queue.release_backlog();
  const std::int64_t now_ns = monotonic_ns();
  update(qp, now_ns);
  if (classes_each_qp_) favour(qp, is_new, now_ns);
  dispatch(now_ns);
  if (is_dormant_) end_dormancy();
}

// A QP that is not bulk does not wait for its process's bulk QPs.
void Port::favour(QueuePair& qp, bool is_new, std::int64_t now_ns) {
  if (is_abandoned_ || qp_classes_.at(&qp).tenant_class() == TenantClass::bulk) return;
  if (is_new && !std::exchange(had_sensitive_qps_, true)) wakeup_.request(wakeup_.review_wanted);
  for (const Direction direction : directions) {
    if (lane(direction).serve_ahead(qp.flows[direction], now_ns)) update(qp, now_ns);
  }
}

void Port::end_dormancy() {
  if (is_dormant_.exchange(false)) wakeup_.request(wakeup_.review_wanted);
}

void Port::attend(QueuePair& qp, const SendQueue::Timing& timing, bool is_late) {
  const std::lock_guard guard(lock_);
  if (qp.port != this) return;
  const std::int64_t now_ns = monotonic_ns();
  update(qp, now_ns);
  const std::int64_t unwatched_ns = now_ns - std::exchange(last_look_ns_, now_ns);
  if (timing.posted_ns != 0) {
    Lane& timed = lane(timing.direction);
    timed.observe(qp.flows[timing.direction], timing, now_ns, is_late ? unwatched_ns : 0);
    // The review makes the timers.
    if (timed.is_cruising() && !std::exchange(has_cruised_, true))
      wakeup_.request(wakeup_.review_wanted);
  }
  dispatch(now_ns);
}

void Port::release_backlogs_using(std::uint32_t lkey) {
  if (!has_pending_work()) return;
  const std::lock_guard guard(lock_);
  for (QueuePair* qp : watched_) qp->queue.release_backlog_using(lkey);
  update_watched(monotonic_ns());
}

void Port::update(QueuePair& qp, std::int64_t now_ns) {
  const SendQueue::Status status = qp.queue.status();
  for (const Direction direction : directions) {
    lane(direction).update(qp.flows[direction], status, now_ns);
  }
  const bool is_pending = status.has_backlog || status.holds_gate;
  if (std::exchange(qp.is_pending, is_pending) != is_pending) {
    is_pending ? ++pending_qps_ : --pending_qps_;
  }
  if (!qp.is_watched && needs_watching(qp)) {
    qp.is_watched = true;
    watched_.push_back(&qp);
  }
}

void Port::update_watched(std::int64_t now_ns) {
  std::erase_if(watched_, [&](QueuePair* qp) {
    update(*qp, now_ns);
    qp->is_watched = needs_watching(*qp);
    return !qp->is_watched;
  });
}

void Port::dispatch(std::int64_t now_ns) {
  if (is_abandoned_) return;
  // A QP's next request may belong to the other lane, so go on until both are at rest.
  for (bool progressed = true; progressed;) {
    progressed = false;
    for (Lane& each : lanes_.values) {
      if (each.has_work() || each.must_engage()) progressed |= dispatch_one(each, now_ns);
    }
  }
  for (Lane& each : lanes_.values) {
    each.disengage_if_roomy();
    const bool outgrew_light = each.regime() == Regime::light && each.has_work();
    if (outgrew_light && !std::exchange(asked_for_review_, true)) {
      wakeup_.request(wakeup_.review_wanted);
    }
  }
  if (has_pending_work()) wakeup_.request(wakeup_.sweeps_wanted);
}

bool Port::dispatch_one(Lane& lane, std::int64_t now_ns) {
  if (lane.must_engage()) {
    lane.engage();
    update_watched(now_ns);
  }
  const Lane::Served served = lane.serve(now_ns);
  if (served.predecessor != nullptr) update(*served.predecessor, now_ns);
  if (served.qp != nullptr) update(*served.qp, now_ns);
  return served.qp != nullptr || lane.must_engage();
}

void Port::list_watched_cqs(std::vector<CompletionQueue*>& cqs) {
  const std::lock_guard guard(lock_);
  for (QueuePair* qp : watched_) cqs.push_back(&qp->send_cq);
}

std::int64_t Port::sweep() {
  const std::lock_guard guard(lock_);
  const std::int64_t now_ns = monotonic_ns();
  update_watched(now_ns);
  for (QueuePair* qp : watched_) {
    for (const Direction direction : directions) {
      lane(direction).check_for_stall(qp->flows[direction], now_ns);
    }
    if (qp->hand_over_deadline_ns != 0 && now_ns >= qp->hand_over_deadline_ns) {
      qp->hand_over_deadline_ns = 0;
      qp->queue.open_gate();
    }
    if (qp->is_pending) qp->queue.watch_timer(now_ns);
  }
  dispatch(now_ns);

  std::int64_t interval_ns = max_sweep_interval_ns;
  for (const Lane& each : lanes_.values) {
    if (each.has_work()) interval_ns = std::min(interval_ns, each.sweep_interval_ns());
  }
  return std::max(interval_ns, min_sweep_interval_ns);
}

void Port::steer(const PerDirection<Directive>& directives) {
  const std::lock_guard guard(lock_);
  for (const Direction direction : directions) lane(direction).steer(directives[direction]);
  const std::int64_t now_ns = monotonic_ns();
  if (directives[Direction::outbound].regime == Regime::bypass) {
    for (QueuePair* qp : watched_) {
      qp->queue.release_backlog();
      qp->queue.open_gate();
    }
    update_watched(now_ns);
  }
  dispatch(now_ns);
}

std::uint64_t Port::window_bytes(Direction direction) {
  const std::lock_guard guard(lock_);
  return lane(direction).window_bytes();
}

void Port::abandon() {
  is_abandoned_ = true;
  for (DirectLane& each : direct_.values) each.free_below_bytes = DirectLane::everything;
}

// Returns whether the QP is still active.
bool Port::harvest(QueuePair& qp, Report& report, std::int64_t now_ns) {
  PerDirection<Traffic> traffic;
  qp.is_active = qp.queue.harvest(traffic, counters_);
  merge(report.traffic, traffic);
  if (classes_each_qp_ && qp.is_active) {
    Classifier& classifier = qp_classes_.at(&qp);
    classifier.observe(traffic, now_ns);
    if (is_sensitive(classifier.tenant_class())) {
      merge(report.sensitive, traffic);
      had_sensitive_qps_ = true;
    }
  }
  return qp.is_active;
}

// Returns whether there was any.
bool Port::report_passed(Report& report, std::int64_t now_ns) {
  const std::int64_t elapsed_ns = now_ns - std::exchange(last_report_ns_, now_ns);
  for (const Direction direction : directions) {
    const Traffic& passed = report.unmanaged[direction] = passed_[direction].take(elapsed_ns);
    report.traffic[direction].merge(passed);
    if (classes_each_qp_) report.sensitive[direction].small_requests += passed.small_requests;
    counters_.unmanaged_requests += passed.requests();
    counters_.unmanaged_bytes += passed.small_bytes + passed.large_bytes;
    counters_.large_bytes += passed.large_bytes;
    counters_.count_unsplit(Unsplit::unmanaged, passed_[direction].take_unsplit_bytes());
  }
  return counters_.unmanaged_requests > 0;
}

Port::Report Port::report() {
  const std::lock_guard guard(lock_);
  const std::int64_t now_ns = monotonic_ns();
  Report report{.traffic = std::exchange(departed_traffic_, {})};
  bool was_held_back = false;
  for (const Direction direction : directions) {
    report.lanes[direction] = lane(direction).report(now_ns);
    was_held_back |= report.lanes[direction].was_hungry || report.lanes[direction].was_capped;
  }
  had_sensitive_qps_ = false;
  std::erase_if(active_, [&](QueuePair* qp) { return !harvest(*qp, report, now_ns); });
  report.active_qps = active_.size();
  report.has_active_qps = report_passed(report, now_ns) || !active_.empty();
  is_dormant_ = !report.has_active_qps;
  report.counters = std::exchange(counters_, {});
  // Again only after a quiet interval, or a job on the edge of light would keep the thread busy.
  asked_for_review_ &= was_held_back;
  if (active_.size() > 1) report.backend_taking_turns = &active_.back()->backend;
  return report;
}

}  // namespace perf_shim
