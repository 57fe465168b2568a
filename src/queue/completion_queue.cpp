#include "perf_shim/queue/completion_queue.hpp"

#include <array>
#include <mutex>

#include "perf_shim/queue/port.hpp"

namespace perf_shim {

CompletionQueue::CompletionQueue(ibv_cq* cq, std::uint32_t asked_entries,
                                 const ibv_context_ops& provider, const ProviderTraits& traits,
                                 EventRoute* route)
    : provider_poll(provider.poll_cq),
      route_(route),
      lock_(tag_of(cq), cq),
      cq_(cq),
      provider_arm_(provider.req_notify_cq),
      traits_(traits),
      asked_entries_(asked_entries),
      headroom_(lock_, route) {
  const std::lock_guard guard(lock_);
  work_out_headroom();
  lock_.favour_caller();
}

int CompletionQueue::poll(int capacity, ibv_wc* completions) {
  const std::lock_guard guard(lock_);
  ++polls_;
  has_told_port_ = false;
  // Only a few, or a thread that can hardly keep up would not get out of this call.
  if (capacity <= 0 && headroom_.has_scheduled_qps()) [[unlikely]]
    reap_locked(most_reaped_by_empty_poll);
  int count = stash_.empty() ? 0 : take_from_stash(capacity, completions);
  int all_polled = 0;
  // Returning nothing must mean that there is nothing, so look behind our own completions.
  for (bool may_have_more = stashed_error_ == 0; may_have_more && count < capacity;) {
    const int polled = provider_poll(cq_, capacity - count, completions + count);
    may_have_more = polled == capacity - count;
    if (polled < 0) [[unlikely]]
      stashed_error_ = polled;
    if (polled > 0) count += filter(completions + count, polled);
    all_polled += polled;
  }
  // Only now: new pieces would complete meanwhile, and keep a slow thread in here for ever.
  // Several at once have been waiting, too.
  tell_port(all_polled > 1 || polls_ - polls_at_news_ < polls_of_a_busy_loop);
  if (count > 0) headroom_.stopwatch.stop_if_complete();
  if (stashed_error_ != 0) [[unlikely]] {
    lock_.favour_nobody();
    return count > 0 || !stash_.empty() ? count : std::exchange(stashed_error_, 0);
  }
  if (!headroom_.has_scheduled_qps() && stash_.empty()) lock_.favour_caller();
  return count;
}

void CompletionQueue::note_watched(std::span<const ibv_wc> completions) {
  for (const ibv_wc& wc : completions) {
    free_slots(wc);
    note_arrival();
  }
  headroom_.stopwatch.stop_if_complete();
}

int CompletionQueue::take_from_stash(int capacity, ibv_wc* completions) {
  int count = 0;
  for (; count < capacity && !stash_.empty(); stash_.pop_front()) {
    const Stashed& stashed = stash_.front();
    completions[count++] = stashed.wc;
    if (stashed.frees_slots) free_slots(stashed.wc);
  }
  return count;
}

// Moves the application's completions to the front, and returns their number.
inline int CompletionQueue::filter(ibv_wc* completions, int count) {
  int kept = 0;
  for (int index = 0; index < count; ++index) {
    if (!translate(completions[index], false)) continue;
    free_slots(completions[index]);
    if (kept != index) completions[kept] = completions[index];
    ++kept;
  }

  return kept;
}

// Returns whether the completion is the application's.
inline bool CompletionQueue::translate(ibv_wc& wc, bool is_late) {
  QueuePair* qp = senders_.find(wc.qp_num);
  if (const auto retired = qp != nullptr ? qp->queue.complete(wc, is_late) : std::nullopt) {
    if (retired->is_refilled) return false;
    if (untold_qp_ != qp) tell_port(true, qp->port);
    untold_qp_ = qp;
    if (retired->timing.posted_ns != 0) untold_timing_ = retired->timing;
    if (!retired->is_visible) {
      if (traits_.frees_slots_on_ack) qp->slots().free_to(retired->ended_position);
      return false;
    }
  }
  note_arrival();
  return true;
}

inline void CompletionQueue::tell_port(bool is_late, const Port* next) {
  QueuePair* qp = std::exchange(untold_qp_, nullptr);
  if (qp == nullptr) return;
  polls_at_news_ = polls_;
  untold_timing_.was_relayed = armed_ && route_->is_mediated();
  const Look first_look = is_late ? Look::late : Look::prompt;
  const Look look = std::exchange(has_told_port_, true) ? Look::same : first_look;
  if (Port* port = qp->port) port->attend(*qp, untold_timing_, look, port == next);
  untold_timing_.posted_ns = 0;
}

void CompletionQueue::expose() {
  const std::lock_guard guard(lock_);
  is_exposed_ = true;
}

void CompletionQueue::reap() {
  const std::lock_guard guard(lock_);
  reap_locked();
}

Reaped CompletionQueue::reap_if_neglected(bool is_spinning) {
  // Waiting for a lock that a polling loop keeps taking would cost both sides system calls. The
  // mutex is enough: with a scheduled QP, nobody is favoured.
  const std::unique_lock guard(lock_.mutex(), std::try_to_lock);
  if (!guard || !headroom_.has_scheduled_qps()) return Reaped::nothing;
  const bool is_polled = polls_ - counted_from_polls_ >= polls_of_a_busy_loop;
  // Counted over a whole interval, or quick sweeps would never see a slow loop, and so stay quick.
  const std::int64_t now_ns = armed_ || is_polled ? 0 : monotonic_ns();
  if (now_ns == 0 || now_ns - counted_from_ns_ > busy_loop_interval_ns) {
    counted_from_polls_ = polls_;
    counted_from_ns_ = now_ns;
  }
  if (is_polled) return Reaped::nothing;
  const std::uint32_t stashed = stash_.size();
  reap_locked(cq_->cqe, is_spinning);
  return stash_.size() > stashed ? Reaped::applications : Reaped::ours;
}

void CompletionQueue::reap_locked(int most, bool is_spinning) {
  constexpr int batch_size = 4;  // it may be on the application's stack
  if (is_exposed_) return;
  has_told_port_ = false;
  bool is_late = !is_spinning;
  // More can always come, so stop after what the CQ can have held when we began.
  for (int left = std::min(most, cq_->cqe); left >= 0 && stash_.reserve(batch_size);
       left -= batch_size) {
    std::array<ibv_wc, batch_size> completions;
    const int polled = provider_poll(cq_, batch_size, completions.data());
    if (polled < 0) stashed_error_ = polled;
    is_late |= polled > 1;
    for (ibv_wc& wc : std::span(completions).first(static_cast<std::size_t>(std::max(polled, 0)))) {
      if (!translate(wc, is_late)) continue;
      if (traits_.frees_slots_on_ack) free_slots(wc);
      stash_.push_back() = {wc, !traits_.frees_slots_on_ack};
    }
    if (polled < batch_size) break;
  }
  if (!stash_.empty() || stashed_error_ != 0) lock_.favour_nobody();
  tell_port(is_late);
}

// While the application is armed, so is the provider, or else an event of its is on the way.
CompletionQueue::Armed CompletionQueue::arm(int solicited_only) {
  const std::lock_guard guard(lock_);
  if (route_ == nullptr || is_exposed_) return {.error = provider_arm_(cq_, solicited_only)};
  if (armed_ || route_->is_mediated() ||
      (reported_one_unseen_ && std::exchange(may_have_purged_, false))) {
    reap_locked();
    reported_one_unseen_ = false;
  }

  const bool awaited_any = armed_ && !solicited_only_;
  const bool event_is_due = awaited_any && completed_since_armed_;
  if (event_is_due && !traits_.arms_again_before_event_is_read) {
    return {.error = provider_arm_(cq_, solicited_only)};
  }
  events_owed_ += static_cast<std::uint32_t>(event_is_due);
  solicited_only_ = solicited_only != 0 && (!awaited_any || event_is_due);
  const bool raises_event = traits_.arming_reports_unpolled && !stash_.empty() &&
                            newest_is_unreported_ && !solicited_only_ && !event_is_due;
  armed_ = !raises_event;
  completed_since_armed_ = raises_event;
  newest_is_unreported_ &= !raises_event;
  // A thread that sleeps on the provider's descriptor can be woken only by the provider.
  if (raises_event && !route_->has_direct_reader()) return {.raises_event = true};
  return {.error = provider_arm_(cq_, static_cast<int>(solicited_only_)),
          .raises_event = raises_event};
}

int CompletionQueue::filter_event() {
  const std::lock_guard guard(lock_);
  if (is_exposed_) return 1;
  const bool mediated = route_->is_mediated();
  int events = 0;
  if (events_owed_ > 0) {
    events = mediated ? static_cast<int>(events_owed_) : 1;
    events_owed_ -= static_cast<std::uint32_t>(events);
    if (!mediated) return events;
  } else if (!mediated || solicited_only_) {
    // No completion of ours can have raised it.
    armed_ = false;
    reported_one_unseen_ = !std::exchange(completed_since_armed_, true);
    return 1;
  }

  reap_locked();
  if (armed_ && (solicited_only_ || !completed_since_armed_)) {
    // One of ours used the arming up. Look again afterwards, for one that came in between.
    provider_arm_(cq_, static_cast<int>(solicited_only_));
    reap_locked();
  }
  if (armed_ && completed_since_armed_ && !solicited_only_) {
    armed_ = false;
    ++events;
  }
  return events;
}

int CompletionQueue::resize(int entries) {
  const std::lock_guard guard(lock_);
  // The provider refuses a size below what the CQ holds, and our extra entries would hide that.
  if (entries < asked_entries_ && !headroom_.has_scheduled_qps()) {
    if (const int refusal = real_verbs().resize_cq(cq_, entries)) return refusal;
  }
  const int enlarged = Headroom::entries_with_ours(entries);
  int error = real_verbs().resize_cq(cq_, enlarged);
  if (error != 0 && enlarged != entries) error = real_verbs().resize_cq(cq_, entries);
  if (error == 0) asked_entries_ = entries;
  work_out_headroom();
  return error;
}

void CompletionQueue::note_queue(std::int64_t entries) {
  const std::lock_guard guard(lock_.mutex());
  queued_entries_ += entries;
  work_out_headroom();
}

// The largest CQ cannot be enlarged, but its queues seldom need all of it.
void CompletionQueue::work_out_headroom() {
  const bool is_enlarged =
      cq_->cqe >= Headroom::entries_with_ours(static_cast<int>(asked_entries_));
  const std::int64_t needed =
      is_enlarged ? asked_entries_ : std::min(asked_entries_, queued_entries_);
  headroom_.set_spare_entries(static_cast<std::uint32_t>(std::max(cq_->cqe - needed, 0L)));
}

bool CompletionQueue::may_raise_event_itself() {
  const std::lock_guard guard(lock_.mutex());
  return traits_.arming_reports_unpolled && !senders_.empty() && (!armed_ || solicited_only_);
}

bool CompletionQueue::close() {
  const std::lock_guard guard(lock_);
  lock_.favour_nobody();
  return queued_entries_ == 0;
}

void CompletionQueue::add(QueuePair& qp) {
  const std::lock_guard guard(lock_);
  senders_.add(qp);
}

void CompletionQueue::forget_work_of(std::uint32_t qp_number, bool destroyed) {
  const std::lock_guard guard(lock_);
  QueuePair* sender = senders_.find(qp_number);
  // What the provider leaves in the CQ is no longer the QP's, and now is the last chance to tell.
  const bool may_have_left_any = !traits_.purges_completions || headroom_.has_scheduled_qps();
  if (sender != nullptr && may_have_left_any) reap_locked();

  stash_.erase_if([&](Stashed& stashed) {
    if (stashed.wc.qp_num != qp_number) return false;
    stashed.frees_slots = false;
    return traits_.purges_completions;
  });

  may_have_purged_ = true;
  if (sender == nullptr) return;
  headroom_.stopwatch.forget(&sender->meter.timed);
  sender->queue.clear();
  if (destroyed) senders_.remove(*sender);
}

}  // namespace perf_shim
