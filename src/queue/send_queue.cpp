#include "perf_shim/queue/send_queue.hpp"

#include <cerrno>

#include "perf_shim/base/invariant.hpp"

namespace perf_shim {

SendQueue::SendQueue(std::unique_ptr<Sender> sender, const Shape& shape, const SplitRule& rule,
                     Headroom& headroom, Meter& meter)
    : admission_(shape.caps, shape.provider.signals_all, rule, meter, headroom.stopwatch),
      lock_(tag_of(sender->qp()), sender->qp()),
      shape_(shape),
      sender_(std::move(sender)),
      headroom_(headroom),
      meter_(meter),
      backlog_(*sender_, shape.provider, admission_.slots, headroom, meter) {}

SendQueue::Posted SendQueue::post(ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  Guard guard(lock_);
  if (wr == nullptr) return {.error = sender_->post_now(wr, bad_wr)};
  favour_caller();
  if (!is_scheduled_ && may_pass_whole(wr) && admission_.admit(wr))
    return {.error = pass(wr, bad_wr)};
  if (admission_.slots.room() == 0) {
    *bad_wr = wr;
    return {.error = ENOMEM};
  }
  become_scheduled(guard);
  const auto head = backlog_.head_position();
  int error = 0;
  while (wr != nullptr && (error = post_one(*wr)) == 0) wr = wr->next;
  if (error != 0) *bad_wr = wr;
  become_passing_if_drained();
  // The port need not hear of requests that only join the line.
  return {error, !head || head != backlog_.head_position(),
          error == ENOMEM && admission_.slots.room() > 0 && !backlog_.is_drained()};
}

SendQueue::Posted SendQueue::post_together(ibv_send_wr* first, std::uint32_t count,
                                           const PostItself& post_itself) {
  Guard guard(lock_);
  bool is_for_provider = !is_ready_ && !shape_.traits.queues_before_ready;
  for (const ibv_send_wr* wr = first; wr != nullptr; wr = wr->next)
    is_for_provider |= !is_ordinary(*wr);
  const bool passes = !is_scheduled_ && may_pass_whole(first) && admission_.admit(first);
  if (!passes) become_scheduled(guard);
  if (!passes && is_for_provider && !is_frozen_) backlog_.release();

  const bool fits = passes || count <= admission_.slots.room();
  const bool is_crowded_out =
      !passes && fits && is_for_provider && !backlog_.can_be_passed_by(count);
  int error = 0;
  if (!fits || is_crowded_out) {
    error = shape_.traits.overfull_batch_error();
  } else if (passes || is_for_provider) {
    for (const ibv_send_wr* wr = first; wr != nullptr && !passes; wr = wr->next) {
      admission_.accept(*wr, admission_.length_if_valid(*wr), true);
    }
    std::optional<CancellationDeferred> cancellation_deferred;
    if (shape_.traits.posts_by_system_call) cancellation_deferred.emplace();
    error = post_itself();
    const bool are_queued =
        error == 0 || (shape_.traits.queues_before_ready && sender_->qp()->state < IBV_QPS_RTS);
    if (!are_queued) admission_.take_back(first);
  } else {
    for (const ibv_send_wr* wr = first; wr != nullptr && error == 0; wr = wr->next)
      error = post_one(*wr);
  }
  become_passing_if_drained();
  return {error, !passes, is_crowded_out};
}

// For requests that are accepted already.
int SendQueue::pass(ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  ibv_send_wr* refused = nullptr;
  const int error = sender_->post_now(wr, &refused);
  // Soft-RoCE can fail at the doorbell, with all of them queued and none to blame.
  if (error != 0) admission_.take_back(*bad_wr = refused);
  return error;
}

int SendQueue::post_one(const ibv_send_wr& wr) {
  PERF_SHIM_INVARIANT(is_scheduled_);
  if (admission_.slots.room() == 0) return ENOMEM;
  const std::uint64_t length = admission_.length_if_valid(wr);
  // Only the provider can say whether it takes the request, and it must see them in order.
  const bool is_for_provider = !is_ordinary(wr);
  if (is_for_provider && !is_frozen_) backlog_.release();
  const bool is_first = !backlog_.has_requests();
  // Behind other work, a large request is paced like that work.
  bool needs_grant = is_ready_ && !is_for_provider && !admission_.slots.has_failed() &&
                     ((!is_first && length >= small_request_bytes) ||
                      !admission_.needs_no_limit(direction_of(wr), length));
  if (needs_grant && is_first && !admission_.limits->backstop->can_relieve_caller()) {
    meter_.totals.counters.count_unsplit(Unsplit::no_backstop, length);
    needs_grant = false;
  }
  const bool needs_signal = !is_for_provider && needs_slot_signal(wr);
  if (needs_signal) signalled_position_ = admission_.slots.posted() + 1;

  if (!needs_grant && !needs_signal && backlog_.can_be_passed_by(1)) {
    ibv_send_wr alone = wr;  // the caller's list is not ours to change
    alone.next = nullptr;
    ibv_send_wr* refused = nullptr;
    admission_.accept(alone, length, true);
    return pass(&alone, &refused);
  }
  if (is_for_provider || !backlog_.copy(wr)) return ENOMEM;
  backlog_.push(admission_.accept(wr, length, false), needs_grant);
  if (!is_frozen_) backlog_.issue_free();
  return 0;
}

// Whether every provider takes it, so that we can promise to post it later.
bool SendQueue::is_ordinary(const ibv_send_wr& wr) const {
  if (!admission_.has_valid_list(wr)) return false;
  const std::uint64_t length = length_of(wr);
  const bool is_inline = (wr.send_flags & IBV_SEND_INLINE) != 0;
  if (length > (is_inline ? shape_.caps.max_inline_data : path_.max_message_bytes)) return false;
  switch (wr.opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
    case IBV_WR_SEND_WITH_INV: return true;
    case IBV_WR_RDMA_READ: return !is_inline;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return shape_.traits.supports_atomics && !is_inline && length == sizeof(std::uint64_t) &&
             wr.wr.atomic.remote_addr % sizeof(std::uint64_t) == 0;
    default: return false;
  }
}

// Where slots come back by themselves, an application need never signal; but we must hear. A batch
// needs all its slots at once, so then we must hear of every request.
bool SendQueue::needs_slot_signal(const ibv_send_wr& wr, std::uint32_t requests_ahead) const {
  if (!shape_.traits.frees_slots_on_ack || !is_ready_ || admission_.is_signalled(wr)) return false;
  const Slots& slots = admission_.slots;
  const std::uint32_t run = std::min(slots.outstanding(), slots.posted() - signalled_position_);
  return shape_.operations != 0 || run + requests_ahead >= slots.depth() / 2;
}

bool SendQueue::may_pass_whole(const ibv_send_wr* wr) const {
  if (!shape_.traits.frees_slots_on_ack) return true;
  // A chain that ends in a signal will tell of all before it.
  std::uint32_t requests_ahead = 0;
  for (; wr->next != nullptr; wr = wr->next) ++requests_ahead;
  return !needs_slot_signal(*wr, requests_ahead);
}

void SendQueue::become_scheduled(Guard& guard) {
  admission_.limits->note_traffic();
  if (is_scheduled_) return;
  guard.unlock();
  headroom_.enlist();
  guard.lock();
  if (std::exchange(is_scheduled_, true)) return headroom_.dismiss();
  lock_.favour_nobody();
  admission_.forget_precedents();  // its allowance is about to be measured
  backlog_.begin();
}

void SendQueue::become_passing_if_drained() {
  if (is_scheduled_ && backlog_.is_drained()) {
    is_scheduled_ = false;
    headroom_.dismiss();
  }
}

// A provider that posts by system call gains nothing by it, and needs the slot signals.
void SendQueue::favour_caller() {
  BuilderFields& fields = sender_->builder_fields();
  if (is_scheduled_ || !is_ready_ || shape_.traits.posts_by_system_call) return;
  const std::unique_lock no_batch_is_open(fields.lock, std::try_to_lock);
  if (!no_batch_is_open) return;
  // We will not see what the favourite does with them.
  if (shape_.operations != 0) fields.borrower = BuilderFields::no_thread;
  lock_.favour_caller();
}

void SendQueue::favour_caller_if_passing() {
  const Guard guard(lock_);
  // A batch that went to the provider first would only have to be taken back.
  if (admission_.limits->directions[Direction::outbound].most_bytes > 0) favour_caller();
}

// Never holds them while it waits for the favourite, who may need them to end its batch.
void SendQueue::lock_builder_fields() {
  Lock& fields_lock = sender_->builder_fields().lock;
  for (Guard guard(lock_);; guard.lock()) {
    lock_.favour_nobody();
    if (fields_lock.try_lock()) return;
    guard.unlock();
    const std::lock_guard wait_for_holder(fields_lock);
  }
}

std::optional<Ledger::Retirement> SendQueue::complete(ibv_wc& wc, bool is_late) {
  if (!backlog_.owns(wc)) return std::nullopt;
  const std::lock_guard guard(lock_.mutex());
  if (!is_late && !is_frozen_ && backlog_.refill(wc))
    return Ledger::Retirement{.is_refilled = true};
  const Ledger::Retirement retired = backlog_.retire(wc);
  if (wc.status != IBV_WC_SUCCESS && !is_frozen_) [[unlikely]] {
    backlog_.release();
  } else if (!is_frozen_) {
    backlog_.issue_free();
  }
  become_passing_if_drained();
  return retired;
}

void SendQueue::trim() {
  // Its holder may be waiting for a batch to end, and the port must not.
  if (const std::unique_lock guard(lock_.mutex(), std::try_to_lock); guard) backlog_.trim();
}

void SendQueue::start(const Path& path) {
  const Guard guard(lock_);
  path_ = path;
  admission_.limits = path.limits;
  admission_.forget_precedents();
  is_ready_ = true;
  is_frozen_ = false;
  favour_caller();
}

void SendQueue::halt(bool freezes) {
  const Guard guard(lock_);
  lock_.favour_nobody();
  admission_.limits = &no_limits;
  is_ready_ = false;
  is_frozen_ = freezes;
  freezes ? backlog_.tend(Sender::end_of_time) : backlog_.release();
}

void SendQueue::clear() {
  const Guard guard(lock_);
  backlog_.clear();
  admission_.slots.clear();
  is_frozen_ = false;
  become_passing_if_drained();
}

}  // namespace perf_shim
