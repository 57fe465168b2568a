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

}  // namespace

std::uint64_t SendQueue::issue(const Grant& grant) {
  const std::lock_guard guard(lock_);
  if (state_ != State::scheduling) return 0;
  Batch batch;
  std::uint64_t issued_bytes = 0;
  ibv_send_wr* unheard = nullptr;  // the last charged WR, if it may be signalled and is not
  while (!backlog_.empty() && has_room(batch, backlog_.front())) {
    const Request& head = backlog_.front();
    const Direction direction = direction_of(head.wr());
    if (is_free(direction, head.length())) {
      const bool wanted = wants_completion(head.wr());
      const bool extra = !wanted && needs_slot_signal() && take_extras(1);
      append(batch, all_the_rest, false, {.extra = extra});
      if (extra) signal(batch.wrs[batch.size - 1]);
      if (wanted || extra) unheard = nullptr;
      continue;
    }
    if (direction != grant.direction || issued_bytes >= grant.room_bytes) break;
    if (!issue_charged(batch, grant, issued_bytes, unheard)) break;
  }
  // The port must hear when this batch ends, or its room would never come back.
  if (unheard != nullptr) signal(*unheard);
  sender_->post(batch);
  return issued_bytes;
}

// Returns false if the head of the backlog has to wait for a completion.
bool SendQueue::issue_charged(Batch& batch, const Grant& grant, std::uint64_t& issued_bytes,
                              ibv_send_wr*& unheard) {
  const Request& head = backlog_.front();
  std::uint64_t piece_bytes = grant.piece_bytes;
  if (grant.direction == Direction::inbound) {
    // Each piece of a READ takes one of few slots; together they must still fill the window.
    piece_bytes = std::max(piece_bytes, grant.window_bytes / std::max(path_.max_reads, 1U));
  }
  bool cuts = head.is_splittable() && head.remaining_bytes() > piece_bytes &&
              (head.is_started() || head.length() > grant.whole_bytes);

  const Ledger::Account& account = ledger_.account(grant.direction);
  const std::uint64_t next_bytes = cuts ? piece_bytes : head.remaining_bytes();
  const bool signal_due =
      needs_slot_signal() || account.posted - account.covered + next_bytes >= grant.signal_bytes;
  // Whatever could end the batch needs an extra slot, so that it can be signalled.
  const bool may_end_batch =
      signal_due || head.is_started() || unheard != nullptr || grant.now_ns != 0;
  bool extra = cuts || (may_end_batch && !wants_completion(head.wr()));
  const bool can_wait = unheard != nullptr || ledger_.expects_completion();
  if (extra && !take_extras(1)) {
    blocked_ = can_wait;
    if (blocked_) return false;
    // Other QPs hold all of the CQ's headroom, and waiting for them could deadlock.
    counters_.unscheduled_requests += static_cast<std::uint64_t>(cuts);
    cuts = extra = false;
  }

  const bool yields = grant.pace_bytes_per_ns > 0 && wqe_times_.wait_ns > 0;
  const std::optional<std::uint32_t> waits = yields ? yield(grant, next_bytes, can_wait) : 0;
  if (!waits) {
    if (extra) return_extras(1);
    blocked_ = true;
    return false;
  }
  const double held_ns = yields ? std::min<double>(pacer_.held_ns(wqe_times_), 1_s) : 0;
  const std::uint64_t bytes = append(batch, cuts ? piece_bytes : all_the_rest, true,
                                     {.posted_ns = grant.now_ns,
                                      .delivered_bytes = grant.delivered_bytes,
                                      .held_ns = static_cast<std::uint32_t>(held_ns),
                                      .extra = extra});
  batch.waits_before[batch.size - 1] = *waits;
  issued_bytes += bytes;
  ibv_send_wr& wr = batch.wrs[batch.size - 1];
  if (extra && signal_due) signal(wr);
  unheard = extra && !signal_due ? &wr : nullptr;
  return true;
}

// Moves the next piece of the head into the batch, and returns what it is charged.
std::uint64_t SendQueue::append(Batch& batch, std::uint64_t limit_bytes, bool charged,
                                Ledger::Entry entry) {
  Request& head = backlog_.front();
  const bool was_started = head.is_started();
  ibv_send_wr& wr = batch.wrs[batch.size];
  batch.waits_before[batch.size++] = 0;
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

// Returns how many WAITs go before a piece of `bytes`, or nothing if it should wait for room.
std::optional<std::uint32_t> SendQueue::yield(const Grant& grant, std::uint64_t bytes,
                                              bool can_wait) {
  pacer_.limit_to(ledger_.size(), wqe_times_);
  YieldPacer planned = pacer_;
  const std::uint32_t count =
      planned.admit(grant.now_ns, bytes, grant.pace_bytes_per_ns, wqe_times_, grant.most_waits);
  // The ledger needs room for the piece that follows them, too.
  if (count > 0 && !(ledger_.reserve(backlog_.size() + count + 1) && take_extras(count))) {
    if (can_wait) return std::nullopt;
    pacer_.admit_at_once(grant.now_ns, wqe_times_);
    return 0;
  }
  pacer_ = planned;
  counters_.waits += count;
  for (std::uint32_t wait = 0; wait < count; ++wait) ledger_.record_control();
  return count;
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
  if (state_ != State::scheduling || !sender_->can_hand_over() || !take_extras(1)) return {};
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
  if (state_ != State::scheduling || !take_extras(1)) return;
  sender_->post_pause(ticket, ledger_.record_control());
  ++counters_.waits;
}

}  // namespace perf_shim
