// The way out of the backlog: pieces, and the WAITs and ENABLEs between them.
#include <algorithm>
#include <limits>
#include <mutex>

#include "perf_shim/queue/send_queue.hpp"

namespace perf_shim {
namespace {

constexpr std::uint64_t all_the_rest = std::numeric_limits<std::uint64_t>::max();

bool has_room(const Batch& batch, const Request& request) {
  return batch.size < Batch::capacity &&
         batch.sges_used + request.sge_count() <= Batch::sge_capacity;
}

// Each piece of a READ takes one of few slots; together they must still fill the window.
std::uint64_t piece_bytes_of(const SendQueue::Grant& grant, std::uint32_t max_reads) {
  if (grant.direction == Direction::outbound) return grant.piece_bytes;
  return std::max(grant.piece_bytes, grant.window_bytes / std::max(max_reads, 1U));
}

}  // namespace

// One grant, as it is being used.
struct SendQueue::Issue {
  explicit Issue(const Grant& granted) : grant(granted), room_bytes(granted.room_bytes) {}

  const Grant& grant;
  std::uint64_t room_bytes;
  std::uint64_t bytes = 0;
  ibv_send_wr* unheard = nullptr;  // the last charged WR, if it may be signalled and is not
  std::unique_lock<Lock> yields;   // owned if the pieces are to have gaps
  std::optional<std::uint32_t> timer_room_ticks;
  bool has_gaps = false;
  Batch batch;
};

std::uint64_t SendQueue::issue(const Grant& grant) {
  const std::lock_guard guard(lock_);
  if (state_ != State::scheduling) return 0;
  Issue issue(grant);
  if (grant.pace_bytes_per_ns > 0 && wqe_times_.wait_ns > 0) prepare_gaps(issue);
  // Without gaps, all of a cruise's room would land in the shared queue.
  if (grant.cruising && !issue.yields)
    issue.room_bytes = std::min(grant.room_bytes, grant.window_bytes);
  Batch& batch = issue.batch;
  while (!backlog_.empty() && has_room(batch, backlog_.front())) {
    const Request& head = backlog_.front();
    const Direction direction = direction_of(head.wr());
    if (is_free(direction, head.length())) {
      const bool wanted = wants_completion(head.wr());
      const bool extra = !wanted && needs_slot_signal() && take_extras(1);
      append(batch, all_the_rest, false, {.extra = extra});
      if (extra) signal(batch.wrs[batch.size - 1]);
      if (wanted || extra) issue.unheard = nullptr;
      continue;
    }
    if (direction != grant.direction || issue.bytes >= issue.room_bytes) break;
    if (!issue_charged(issue)) break;
  }
  // The port must hear when this batch ends, or its room would never come back.
  if (issue.unheard != nullptr) signal(*issue.unheard);
  sender_->post(batch);
  if (grant.cruising) finish_cruising(issue);
  return issue.bytes;
}

// Returns false if the head of the backlog has to wait for a completion.
bool SendQueue::issue_charged(Issue& issue) {
  const Grant& grant = issue.grant;
  const Request& head = backlog_.front();
  const std::uint64_t piece_bytes = piece_bytes_of(grant, path_.max_reads);
  const bool is_too_long = head.remaining_bytes() > piece_bytes &&
                           (head.is_started() || head.length() > grant.whole_bytes);
  bool cuts = is_too_long && head.is_splittable();

  const Ledger::Account& account = ledger_.account(grant.direction);
  const std::uint64_t next_bytes = cuts ? piece_bytes : head.remaining_bytes();
  const bool signal_due =
      needs_slot_signal() || account.posted - account.covered + next_bytes >= grant.signal_bytes;
  // Whatever could end the batch needs an extra slot, so that it can be signalled.
  const bool may_end_batch =
      signal_due || head.is_started() || issue.unheard != nullptr || grant.now_ns != 0;
  bool extra = cuts || (may_end_batch && !wants_completion(head.wr()));
  const bool can_wait = issue.unheard != nullptr || ledger_.expects_completion();
  if (extra && !take_extras(1)) {
    blocked_ = can_wait;
    if (blocked_) return false;
    // Other QPs hold all of the CQ's headroom, and waiting for them could deadlock.
    counters_.unscheduled_requests += static_cast<std::uint64_t>(cuts);
    if (cuts) counters_.count_unsplit(Unsplit::no_headroom, head.remaining_bytes());
    cuts = extra = false;
  }

  const std::optional<Gap> gap = issue.yields ? make_gap(issue, next_bytes, can_wait) : Gap{};
  if (!gap) {
    if (extra) return_extras(1);
    blocked_ = true;
    return false;
  }
  const double held_ns = issue.yields ? std::min<double>(pacer_.held_ns(wqe_times_), 1_s) : 0;
  Batch& batch = issue.batch;
  const std::uint64_t bytes = append(batch, cuts ? piece_bytes : all_the_rest, true,
                                     {.posted_ns = grant.now_ns,
                                      .delivered_bytes = grant.delivered_bytes,
                                      .held_ns = static_cast<std::uint32_t>(held_ns),
                                      .extra = extra});
  batch.gaps[batch.size - 1] = *gap;
  issue.bytes += bytes;
  ibv_send_wr& wr = batch.wrs[batch.size - 1];
  issue.unheard = extra ? &wr : nullptr;
  if (extra && signal_due) signal(*std::exchange(issue.unheard, nullptr));
  if (cuts && !issue.yields && issue.bytes < issue.room_bytes) repeat_piece(issue, piece_bytes);
  return true;
}

// Most pieces differ from the one before only in their addresses, and are far cheaper to copy than
// to cut. This does what as many calls of issue_charged() would.
void SendQueue::repeat_piece(Issue& issue, std::uint64_t bytes) {
  Request& head = backlog_.front();
  Batch& batch = issue.batch;
  ibv_send_wr* wr = &batch.wrs[batch.size - 1];
  const auto count = static_cast<std::uint32_t>(std::min<std::uint64_t>(
      {head.repeats_of(*wr, bytes), (issue.room_bytes - issue.bytes + bytes - 1) / bytes,
       Batch::capacity - batch.size, Batch::sge_capacity - batch.sges_used,
       shape_.extra_slots - extras_}));
  if (count == 0 || head.length() < small_request_bytes || !take_extras(count)) return;

  const Ledger::Account& account = ledger_.account(issue.grant.direction);
  std::uint64_t unheard_bytes = account.posted - account.covered;
  const std::uint64_t signal_bytes = std::min(issue.grant.signal_bytes, slot_signal_run() * bytes);
  const unsigned flags = wr->send_flags & ~unsigned{IBV_SEND_FENCE | IBV_SEND_SIGNALED};
  ibv_sge* list = wr->sg_list;
  ibv_sge sge = *list;
  ibv_send_wr piece = *wr;
  for (const ibv_send_wr* last = wr + count; wr != last;) {
    sge.addr += bytes;
    unheard_bytes += bytes;
    const bool signal_due = unheard_bytes >= signal_bytes;
    if (signal_due) unheard_bytes = 0;
    *++list = sge;
    ++wr;
    wr->wr_id = ++piece.wr_id;
    wr->sg_list = list;
    wr->num_sge = 1;
    wr->opcode = piece.opcode;
    wr->send_flags = signal_due ? flags | IBV_SEND_SIGNALED : flags;
    wr->wr.rdma = {piece.wr.rdma.remote_addr += bytes, piece.wr.rdma.rkey};
  }
  // The ledger hears of the last signal only, and before the pieces that follow it.
  const auto unheard_pieces = static_cast<std::uint32_t>(unheard_bytes / bytes);
  if (unheard_pieces < count) {
    ledger_.repeat(count - unheard_pieces);
    ledger_.note_signal(wr->wr_id - unheard_pieces);
  }
  ledger_.repeat(std::min(unheard_pieces, count));
  issue.unheard = unheard_pieces > 0 ? wr : nullptr;

  std::fill_n(&batch.gaps[batch.size], count, Gap{});
  batch.size += count;
  batch.sges_used += count;
  head.skip(count * bytes);
  issue.bytes += count * bytes;
  traffic_[issue.grant.direction].large_bytes += count * bytes;
  counters_.sub_requests += count;
}

// Never waits: the application may be polling between its ibv_wr_start and ibv_wr_complete.
std::unique_lock<Lock> SendQueue::borrow_extended_fields() {
  std::unique_lock borrowed(extended_fields_lock_, std::try_to_lock);
  if (borrowed && fields_borrower_ != any_thread && fields_borrower_ != pthread_self())
    borrowed.unlock();
  return borrowed;
}

// Moves the next piece of the head into the batch, and returns what it is charged.
std::uint64_t SendQueue::append(Batch& batch, std::uint64_t limit_bytes, bool charged,
                                Ledger::Entry entry) {
  Request& head = backlog_.front();
  const bool was_started = head.is_started();
  ibv_send_wr& wr = batch.wrs[batch.size];
  batch.gaps[batch.size++] = {};
  const std::uint64_t bytes = head.cut(limit_bytes, wr, &batch.sges[batch.sges_used]);

  entry.wr_id = wr.wr_id;
  entry.direction = direction_of(wr);
  entry.ends_request = head.remaining_bytes() == 0;
  entry.visible = entry.ends_request && wants_completion(wr);
  if (was_started || !entry.ends_request) {
    batch.sges_used += static_cast<std::size_t>(wr.num_sge);
    entry.split_bytes = static_cast<std::uint32_t>(head.length());
    ++counters_.sub_requests;
    counters_.split_requests += static_cast<std::uint64_t>(!was_started);
  }
  const bool is_small = head.length() < small_request_bytes;
  if (!is_small) traffic_[entry.direction].large_bytes += bytes;
  if (charged) {
    entry.charged_bytes =
        static_cast<std::uint32_t>(bytes + (is_small ? packet_overhead_bytes : 0));
  }
  wr.wr_id = ledger_.record(entry);
  if (entry.visible) signal(wr);
  // The slot, which `wr` may point into, stays as it is until the next request is deferred.
  if (entry.ends_request) backlog_.pop_front();
  return entry.charged_bytes;
}

void SendQueue::prepare_gaps(Issue& issue) {
  issue.yields = borrow_extended_fields();
  if (!issue.yields) return;
  if (issue.grant.cruising && ledger_.expects_completion()) {
    pacer_.advance_while_busy(issue.grant.now_ns, ledger_.size(), wqe_times_);
  } else {
    pacer_.advance(issue.grant.now_ns, ledger_.size(), wqe_times_);
  }
  if (issue.grant.cruising) issue.timer_room_ticks = sender_->take_timer();
}

void SendQueue::finish_cruising(const Issue& issue) {
  return_timer_if_done();
  if (!issue.has_gaps) {
    if (issue.bytes > 0) cruise_capacity_bytes_ = 0;
    return;
  }
  const std::uint32_t ticks =
      Gap::ticks_per_timer - issue.timer_room_ticks.value_or(Gap::ticks_per_timer);
  const double fullness = std::max(static_cast<double>(extras_ + 1) / (shape_.extra_slots + 1),
                                   static_cast<double>(ticks) / Gap::ticks_per_timer);
  const Ledger::Account& account = ledger_.account(issue.grant.direction);
  cruise_capacity_bytes_ = static_cast<std::uint64_t>(
      static_cast<double>(account.posted - account.completed) / fullness);
}

// Returns what goes before a piece of `bytes`, or nothing if it should wait for room.
std::optional<Gap> SendQueue::make_gap(Issue& issue, std::uint64_t bytes, bool can_wait) {
  YieldPacer planned = pacer_;
  const Gap gap = planned.admit(
      bytes,
      {issue.grant.pace_bytes_per_ns, issue.grant.most_waits, issue.timer_room_ticks.has_value()},
      wqe_times_);
  const std::uint32_t count = gap.wqes();
  // The ledger needs room for the piece that follows them, too.
  if (count > 0 && !(gap.timer_ticks <= issue.timer_room_ticks.value_or(0) &&
                     ledger_.reserve(backlog_.size() + count + 1) && take_extras(count))) {
    if (can_wait) return std::nullopt;
    pacer_.admit_at_once(wqe_times_);
    return Gap{};
  }
  pacer_ = planned;
  issue.has_gaps |= count > 0;
  for (std::uint32_t wqe = 0; wqe < count; ++wqe) ledger_.record_control();
  counters_.waits += gap.waits;
  if (issue.timer_room_ticks && gap.timer_ticks > 0) {
    *issue.timer_room_ticks -= gap.timer_ticks;
    timer_token_ = ledger_.next_token() - 1;
    ++counters_.enables;
    ++counters_.waits;
  }
  return gap;
}

void SendQueue::release_backlog_locked() {
  if (state_ == State::frozen) return;
  counters_.unscheduled_requests += backlog_.size();
  while (!backlog_.empty()) {
    Batch batch;
    while (!backlog_.empty() && has_room(batch, backlog_.front())) {
      append(batch, all_the_rest, false, {});
    }
    sender_->post(batch);
  }
}

std::optional<GateTicket> SendQueue::enable_successor() {
  const std::lock_guard guard(lock_);
  if (state_ != State::scheduling || !sender_->can_hand_over()) return {};
  const auto borrowed = borrow_extended_fields();
  if (!borrowed || !take_extras(1)) return {};
  const auto ticket = sender_->post_enable(ledger_.next_token());
  if (!ticket) {
    return_extras(1);
    return {};
  }
  enable_token_ = ledger_.record_control();
  ledger_.note_signal(*enable_token_);
  ++counters_.enables;
  return ticket;
}

void SendQueue::pause_until(const GateTicket& ticket) {
  const std::lock_guard guard(lock_);
  const auto borrowed = borrow_extended_fields();
  if (state_ != State::scheduling || !borrowed || !take_extras(1)) return;
  pause_token_ = ledger_.record_control();
  sender_->post_pause(ticket, *pause_token_);
  ++counters_.waits;
}

}  // namespace perf_shim
