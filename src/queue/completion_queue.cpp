#include "perf_shim/queue/completion_queue.hpp"

#include <array>
#include <mutex>

#include "perf_shim/queue/port.hpp"

namespace perf_shim {

CompletionQueue::CompletionQueue(ibv_cq* cq, const ibv_context_ops& provider,
                                 const ProviderTraits& traits, EventRoute* route)
    : cq_(cq),
      provider_poll_(provider.poll_cq),
      provider_arm_(provider.req_notify_cq),
      traits_(traits),
      route_(route),
      headroom_(route) {}

int CompletionQueue::lock_and_poll(int capacity, ibv_wc* completions) {
  lock_.lock();
  ++polls_;
  return poll_stash_and_unlock(capacity, completions);
}

int CompletionQueue::poll_stash_and_unlock(int capacity, ibv_wc* completions) {
  std::unique_lock guard(lock_, std::adopt_lock);
  if (stash_.empty() && stashed_error_ != 0) return std::exchange(stashed_error_, 0);
  int count = 0;
  for (; count < capacity && !stash_.empty(); stash_.pop_front()) {
    const Stashed& stashed = stash_.front();
    completions[count++] = stashed.wc;
    if (stashed.sender != nullptr) stashed.sender->queue.free_slots(stashed.retired_requests);
  }
  has_stashed_ = !stash_.empty() || stashed_error_ != 0;
  if (has_stashed_ || count == capacity) return count;
  const int polled = provider_poll_(cq_, capacity - count, completions + count);
  guard.release();
  return filter_and_unlock(capacity, completions, count, polled);
}

// `count` completions are the application's already, and the provider has answered `polled`.
int CompletionQueue::filter_and_unlock(int capacity, ibv_wc* completions, int count, int polled) {
  const std::lock_guard guard(lock_, std::adopt_lock);
  // Returning nothing must mean that there is nothing, so look behind our own completions.
  while (polled > 0) {
    const bool may_have_more = polled == capacity - count;
    count += filter(completions + count, polled);
    polled = may_have_more && count < capacity
                 ? provider_poll_(cq_, capacity - count, completions + count)
                 : 0;
  }
  if (count == 0) return polled;
  if (polled < 0) {
    stashed_error_ = polled;
    has_stashed_ = true;
  }
  return count;
}

// Moves the application's completions to the front, and returns their number.
int CompletionQueue::filter(ibv_wc* completions, int count) {
  int kept = 0;
  for (int index = 0; index < count; ++index) {
    if (!translate(completions[index], nullptr)) continue;
    if (kept != index) completions[kept] = completions[index];
    ++kept;
  }
  if (untold_qp_ != nullptr) tell_port(false);
  return kept;
}

// Returns whether the completion is the application's. It is about to get it unless `stashed`.
bool CompletionQueue::translate(ibv_wc& wc, Stashed* stashed) {
  if (const auto found = is_good_receive(wc) ? senders_.end() : senders_.find(wc.qp_num);
      found != senders_.end()) {
    QueuePair& qp = *found->second;
    const SendQueue::Completed completed = qp.queue.complete(wc, stashed == nullptr);
    if (completed.needs_port) {
      if (untold_qp_ != &qp) tell_port(stashed != nullptr);
      untold_qp_ = &qp;
      if (completed.timing.posted_ns != 0) untold_timing_ = completed.timing;
    }
    if (!completed.visible) return false;
    if (stashed != nullptr && completed.is_send) {
      stashed->sender = &qp;
      stashed->retired_requests = completed.retired_requests;
    }
  }
  // The first completion after an arming raises its event, which may have been read already.
  newest_is_unreported_ =
      !std::exchange(reported_one_unseen_, false) && std::exchange(completed_since_armed_, true);
  return true;
}

void CompletionQueue::tell_port(bool is_late) {
  QueuePair* qp = std::exchange(untold_qp_, nullptr);
  const SendQueue::Timing timing = std::exchange(untold_timing_, {});
  if (Port* port = qp != nullptr ? qp->port.load() : nullptr) port->attend(*qp, timing, is_late);
}

void CompletionQueue::expose() {
  const std::lock_guard guard(lock_);
  is_exposed_ = true;
}

void CompletionQueue::reap() {
  const std::lock_guard guard(lock_);
  reap_locked();
}

bool CompletionQueue::reap_if_neglected() {
  constexpr std::uint32_t polls_of_a_busy_loop = 8;
  // Waiting for a lock that a polling loop keeps taking would cost both sides system calls.
  const std::unique_lock guard(lock_, std::try_to_lock);
  if (!guard || std::exchange(polls_, 0) >= polls_of_a_busy_loop) return false;
  reap_locked();
  return true;
}

void CompletionQueue::reap_locked() {
  constexpr int batch_size = 16;
  if (is_exposed_) return;
  // More can always come, so stop after what the CQ can have held when we began.
  for (int left = cq_->cqe; left >= 0 && stash_.reserve(batch_size); left -= batch_size) {
    std::array<ibv_wc, batch_size> completions{};
    const int polled = provider_poll_(cq_, batch_size, completions.data());
    if (polled < 0) stashed_error_ = polled;
    for (int index = 0; index < polled; ++index) {
      Stashed stashed{.wc = completions[static_cast<std::size_t>(index)]};
      if (translate(stashed.wc, &stashed)) stash_.push_back() = stashed;
    }
    if (polled < batch_size) break;
  }
  has_stashed_ = !stash_.empty() || stashed_error_ != 0;
  tell_port(true);
}

// While the application is armed, so is the provider, or else an event of its is on the way.
CompletionQueue::Armed CompletionQueue::arm(int solicited_only) {
  const std::lock_guard guard(lock_);
  if (route_ == nullptr || is_exposed_) return {.error = provider_arm_(cq_, solicited_only)};
  if (armed_ || route_->is_mediated()) reap_locked();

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
  const bool enlarged = Headroom::can_add_to(entries) &&
                        real_verbs().resize_cq(cq_, entries + Headroom::added_entries) == 0;
  const int error = enlarged ? 0 : real_verbs().resize_cq(cq_, entries);
  if (error == 0) headroom_.set_lost(!enlarged);
  return error;
}

bool CompletionQueue::may_raise_event_itself() {
  const std::lock_guard guard(lock_);
  return traits_.arming_reports_unpolled && !senders_.empty() && (!armed_ || solicited_only_);
}

bool CompletionQueue::has_senders() {
  const std::lock_guard guard(lock_);
  return !senders_.empty();
}

void CompletionQueue::add(QueuePair& qp) {
  const std::lock_guard guard(lock_);
  senders_.emplace(qp.queue.qp()->qp_num, &qp);
}

void CompletionQueue::forget_work_of(std::uint32_t qp_number, bool destroyed) {
  const std::lock_guard guard(lock_);
  const auto sender = senders_.find(qp_number);
  // What the provider leaves in the CQ carries our tokens, and now is the last chance to read them.
  if (sender != senders_.end()) reap_locked();

  stash_.erase_if([&](Stashed& stashed) {
    if (stashed.wc.qp_num != qp_number) return false;
    stashed.sender = nullptr;
    return traits_.purges_completions;
  });

  if (sender == senders_.end()) return;
  sender->second->queue.clear();
  if (destroyed) senders_.erase(sender);
}

}  // namespace perf_shim
