#include "perf_shim/queue/backlog.hpp"

#include <algorithm>
#include <limits>

#include "perf_shim/base/invariant.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

constexpr std::uint64_t all_the_rest = std::numeric_limits<std::uint64_t>::max();

}  // namespace

// One grant, as it is being used.
struct Backlog::Issue {
  const Grant& grant;
  Batch& batch;
  std::uint64_t piece_bytes = 0;
  std::uint64_t signal_bytes = 0;
  bool has_gaps = false;
  std::uint64_t bytes = 0;
  std::uint64_t oversized_bytes = 0;
};

void Backlog::begin() { retired_position_ = slots_.freed(); }

// The ledger keeps room for all that waits, so that releasing it cannot fail.
bool Backlog::copy(const ibv_send_wr& wr) try {
  if (!requests_.reserve(1) || !ledger_.reserve(requests_.size() + 1)) return false;
  requests_.next().assign(wr);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void Backlog::push(bool may_split, bool needs_grant) {
  Request& request = requests_.push_back();
  request.may_split = may_split && (request.wr().send_flags & IBV_SEND_INLINE) == 0;
  request.needs_grant = needs_grant;
}

// The provider frees a slot when its completion is polled, whoever polls it.
std::uint32_t Backlog::free_slots() {
  const std::uint32_t freed = slots_.freed();
  if (!slots_.has_failed()) retired_position_ += Slots::ahead(freed, retired_position_);
  const std::uint32_t used = Slots::ahead(issued_position(), retired_position_) + extra_slots_;
  PERF_SHIM_INVARIANT(used <= shape_.provider_slots || slots_.has_failed());
  return Slots::ahead(shape_.provider_slots, used);
}

// Each is a slot and a CQ entry. Returns how many it got.
std::uint32_t Backlog::take_extras(std::uint32_t most, std::uint32_t slots_to_leave) {
  most = std::min({most, Slots::ahead(most_extra_slots_, extra_slots_),
                   Slots::ahead(free_slots(), slots_to_leave)});
  const bool can_take = most > 0 && ledger_.reserve(requests_.size() + most);
  const std::uint32_t count =
      can_take ? headroom_.take(most, ledger_.size() > 0 ? entries_for_others_ : 0) : 0;
  extra_slots_ += count;
  return count;
}

void Backlog::return_extras(std::uint32_t slots, std::uint32_t cq_entries) {
  PERF_SHIM_INVARIANT(slots <= extra_slots_);
  extra_slots_ -= slots;
  headroom_.give_back(cq_entries);
}

// Fits the window into the slots. Pieces leave room for all of the application's requests, if the
// queue was enlarged. With gaps they may take nearly every slot.
inline void Backlog::plan(Issue& issue, const Means& means) {
  constexpr std::uint32_t most_slots = 512;
  const Grant& grant = issue.grant;
  const std::uint32_t slots = shape_.provider_slots;
  issue.has_gaps = grant.pace_bytes_per_ns > 0 && sender_.begin_pace(grant);
  most_extra_slots_ =
      std::min(issue.has_gaps ? slots - slots / 16 : std::max(slots - slots_.depth(), slots / 2),
               most_slots);
  const std::size_t qps = std::max<std::size_t>(means.waiting_qps, 1);
  // Or they would have to post a whole request: a gap and a piece for each.
  entries_for_others_ = static_cast<std::uint32_t>(2 * (qps - 1));
  const std::uint64_t usable_slots =
      std::clamp<std::uint64_t>(headroom_.capacity(), 2, qps * std::max(most_extra_slots_, 2U));
  const std::uint64_t most_pieces = usable_slots / (issue.has_gaps ? 2 : 1);
  // Gaps keep the pace with as much of the window as fits.
  const std::uint64_t fitted_bytes = issue.has_gaps ? grant.path_bytes : grant.window_bytes;
  // Each piece of a READ takes one of few places on the wire.
  const std::uint64_t read_bytes =
      grant.direction == Direction::inbound ? grant.path_bytes / std::max(means.max_reads, 1U) : 0;
  const std::uint64_t needed_bytes =
      std::max(read_bytes, grant.may_grow ? fitted_bytes / most_pieces : 0);
  // A pace counts on full packets.
  const std::uint64_t step_bytes = issue.has_gaps ? full_packet_bytes : 1;
  issue.piece_bytes =
      std::max(grant.piece_bytes, (needed_bytes + step_bytes - 1) / step_bytes * step_bytes);
  issue.signal_bytes = std::min(grant.signal_bytes, most_pieces * issue.piece_bytes / 4);
}

Issued Backlog::issue(const Grant& grant, const Means& means) {
  Batch& batch = means.batch;
  Issue issue{grant, batch};
  plan(issue, means);
  while (issue.bytes < grant.room_bytes && !requests_.empty()) {
    const Request& head = requests_.front();
    if (batch.size == Batch::capacity || batch.sges_used + head.sge_count() > Batch::sge_capacity ||
        (head.needs_grant && direction_of(head.wr()) != grant.direction)) {
      break;
    }
    if (!issue_plain_pieces(issue) && !issue_piece(issue)) break;
  }
  // The port must hear when this batch ends, or its room would never come back.
  if (batch.size > 0) signal_unseen(batch.wrs[batch.size - 1]);
  sender_.post_accepted(batch);
  if (issue.has_gaps) sender_.end_pace();
  is_blocked_ &= ledger_.expects_completion();
  issue_free();

  refills_left_ = issue.has_gaps ? 0 : grant.refills;  // they would go beside the pace
  if (issue.bytes > 0) has_overshot_ = issue.oversized_bytes > 0;
  return {issue.bytes + std::exchange(refilled_bytes_, 0), issue.oversized_bytes, issue.has_gaps,
          is_blocked_};
}

// What issue_piece() would do, in a quarter of the time. Returns whether there were any.
inline bool Backlog::issue_plain_pieces(Issue& issue) {
  Request& head = requests_.front();
  Batch& batch = issue.batch;
  if (issue.has_gaps || !head.needs_grant) return false;
  const std::uint64_t wanted =
      std::min({head.plain_pieces(issue.piece_bytes),
                (issue.grant.room_bytes - issue.bytes - 1) / issue.piece_bytes + 1,
                Batch::capacity - batch.size, Batch::sge_capacity - batch.sges_used});
  const std::uint32_t count = wanted > 0 ? take_extras(static_cast<std::uint32_t>(wanted), 0) : 0;
  const Direction direction = issue.grant.direction;
  const Ledger::Account& account = ledger_.account(direction);
  const Ledger::Entry entry{.wr_id = head.wr().wr_id,
                            .posted_ns = issue.grant.now_ns,
                            .completed_bytes = static_cast<std::uint32_t>(account.completed),
                            .charged_bytes = static_cast<std::uint32_t>(issue.piece_bytes),
                            .ended_position = issued_position(),
                            .extra_slots = 1,
                            .direction = direction};
  const std::uint64_t signal_bytes = shape_.signals_all ? 0 : issue.signal_bytes;
  ibv_sge* sge = &batch.sges[batch.sges_used];
  for (ibv_send_wr& wr : std::span(batch.wrs).subspan(batch.size, count)) {
    head.cut_plain(entry.charged_bytes, wr, *sge++);
    wr.wr_id = ledger_.record(entry);
    has_unsignalled_extras_ = true;
    if (account.posted - account.covered >= signal_bytes) signal_unseen(wr);
  }
  batch.size += count;
  batch.sges_used += count;
  issue.bytes += count * issue.piece_bytes;
  meter_.totals.counters.sub_requests += count;
  meter_.totals.large_bytes[direction] += count * issue.piece_bytes;
  return count > 0;
}

// The new piece takes over the slot, the CQ entry and the room of the old.
[[gnu::flatten]] bool Backlog::refill(const ibv_wc& wc) {
  if (refills_left_ == 0 || requests_.empty()) return false;
  Request& head = requests_.front();
  const Ledger::Entry* done = ledger_.lone_piece_of(wc);
  if (done == nullptr || done->direction != direction_of(head.wr()) || !head.needs_grant ||
      head.plain_pieces(done->charged_bytes) == 0) {
    return false;
  }
  --refills_left_;
  refilled_bytes_ += done->charged_bytes;
  ++meter_.totals.counters.sub_requests;
  meter_.totals.large_bytes[done->direction] += done->charged_bytes;
  ibv_send_wr wr;
  ibv_sge sge;
  head.cut_plain(done->charged_bytes, wr, sge);
  wr.next = nullptr;
  wr.send_flags = IBV_SEND_SIGNALED;
  wr.wr_id = ledger_.repeat_oldest(head.wr().wr_id, issued_position());
  has_unsignalled_extras_ = false;
  sender_.post_accepted(&wr);
  return true;
}

// Returns false if the head has to wait for a completion.
inline bool Backlog::issue_piece(Issue& issue) {
  const Grant& grant = issue.grant;
  Batch& batch = issue.batch;
  const Request& head = requests_.front();
  bool cuts = head.needs_grant && head.can_be_cut(issue.piece_bytes) &&
              (head.is_started() || head.length() > grant.whole_bytes);
  const bool is_oversized = !head.may_split && head.length() > 4 * grant.piece_bytes;
  const bool has_gap = issue.has_gaps && head.needs_grant;
  // A WAIT would cost a sleeper a second wake-up, and spare no victim of such a request.
  const bool may_wait = has_gap && !(is_oversized && ledger_.size() == 0);
  const auto wanted = static_cast<std::uint32_t>(cuts) + static_cast<std::uint32_t>(may_wait);
  const std::uint32_t taken = wanted > 0 ? take_extras(wanted, cuts ? 0 : 1) : 0;
  const bool can_wait = batch.size > 0 || ledger_.expects_completion();
  is_blocked_ = may_wait && can_wait && taken <= (cuts ? 1 : 0);
  if (is_blocked_) return return_extras(taken, taken), false;
  if (taken == 0 && (cuts || free_slots() == 0)) {
    is_blocked_ = can_wait || free_slots() == 0;
    if (is_blocked_) return false;
    // Other QPs hold all of the CQ's headroom, and waiting for them could deadlock.
    ++meter_.totals.counters.unscheduled_requests;
    meter_.totals.counters.count_unsplit(Unsplit::no_headroom, head.remaining_bytes());
    cuts = false;
  }

  Ledger::Entry entry{.posted_ns = head.needs_grant ? grant.now_ns : 0,
                      .extra_slots = static_cast<std::uint16_t>(cuts)};
  if (has_gap) leave_gap(issue, entry, taken > entry.extra_slots);

  ibv_send_wr& wr = batch.wrs[batch.size++];
  cut(cuts ? issue.piece_bytes : all_the_rest, wr, &batch.sges[batch.sges_used], entry);
  if (cuts) batch.sges_used += static_cast<std::size_t>(wr.num_sge);
  issue.bytes += entry.charged_bytes;
  if (is_oversized) issue.oversized_bytes += entry.charged_bytes;
  const Ledger::Account& account = ledger_.account(grant.direction);
  if (account.posted - account.covered >= issue.signal_bytes) signal_unseen(wr);
  return true;
}

// `has_room`: an extra has been taken for it.
inline void Backlog::leave_gap(Issue& issue, Ledger::Entry& entry, bool has_room) {
  const bool cuts = entry.extra_slots > 0;
  const Sender::Gap gap = sender_.post_gap(
      issue.batch, issue.grant, cuts ? issue.piece_bytes : requests_.front().remaining_bytes(),
      has_room ? std::optional(control_room(ledger_.gap_token())) : std::nullopt);
  entry.held_ns = gap.held_ns;
  if (gap.has_wait) {
    ++entry.extra_slots;
    ++meter_.totals.counters.waits;
  } else if (has_room) {
    return_extras(1, 1);
  }
}

// Makes `wr` the next piece of the head, and records it.
inline void Backlog::cut(std::uint64_t limit_bytes, ibv_send_wr& wr, ibv_sge* sges,
                         Ledger::Entry& entry) {
  Request& head = requests_.front();
  const bool was_started = head.is_started();
  const std::uint64_t bytes = head.cut(limit_bytes, wr, sges);
  entry.wr_id = wr.wr_id;
  entry.direction = direction_of(wr);
  entry.completed_bytes = static_cast<std::uint32_t>(ledger_.account(entry.direction).completed);
  entry.ends_request = head.remaining_bytes() == 0;
  entry.is_visible =
      entry.ends_request && (shape_.signals_all || (wr.send_flags & IBV_SEND_SIGNALED) != 0);
  if (was_started || !entry.ends_request) {
    entry.split_bytes = static_cast<std::uint32_t>(head.length());
    ++meter_.totals.counters.sub_requests;
    meter_.totals.counters.split_requests += static_cast<std::uint64_t>(!was_started);
  }
  const bool is_small = head.length() < small_request_bytes;
  if (!is_small) meter_.totals.large_bytes[entry.direction] += bytes;
  if (head.needs_grant) {
    entry.charged_bytes =
        static_cast<std::uint32_t>(bytes + (is_small ? packet_overhead_bytes : 0));
  }
  // Its storage, which `wr` may point into, stays as it is until the next request is deferred.
  if (entry.ends_request) requests_.pop_front();
  entry.ended_position = issued_position();
  wr.wr_id = ledger_.record(entry);
  has_unsignalled_extras_ |= entry.extra_slots > 0;
  if (entry.is_visible || shape_.signals_all) {
    wr.send_flags |= IBV_SEND_SIGNALED;
    has_unsignalled_extras_ = false;
    ledger_.note_signal();
  }
}

// For the newest WR. Its completion can use the CQ entry of a piece that will have none.
inline void Backlog::signal_unseen(ibv_send_wr& wr) {
  if ((wr.send_flags & IBV_SEND_SIGNALED) != 0) return;
  const bool needs_entry = !std::exchange(has_unsignalled_extras_, false);
  if (needs_entry && headroom_.take(1) == 0) return;
  wr.send_flags |= IBV_SEND_SIGNALED;
  ledger_.note_signal(needs_entry);
}

void Backlog::issue_free() {
  const auto has_free_head = [&] { return !requests_.empty() && !requests_.front().needs_grant; };
  while (has_free_head()) {
    is_blocked_ = free_slots() == 0;
    if (is_blocked_) return;
    ibv_send_wr wr;
    Ledger::Entry entry;
    cut(all_the_rest, wr, nullptr, entry);
    // Or the QP would not know when it has drained.
    if (!has_free_head() || free_slots() == 0) signal_unseen(wr);
    sender_.post_accepted(&wr);
  }
}

void Backlog::release() {
  for (auto position = requests_.begin_position(); requests_.holds(position); ++position) {
    meter_.totals.counters.unscheduled_requests +=
        static_cast<std::uint64_t>(std::exchange(requests_.at(position).needs_grant, false));
  }
  tend(Sender::end_of_time);
  issue_free();
}

void Backlog::release_if_using(std::uint32_t lkey) {
  bool is_used = false;
  for (auto position = requests_.begin_position(); requests_.holds(position); ++position) {
    is_used |= requests_.at(position).uses_key(lkey);
  }
  if (is_used) release();
  for (auto position = requests_.begin_position(); requests_.holds(position); ++position) {
    requests_.at(position).spoil_key(lkey);
  }
}

std::optional<Sender::Ticket> Backlog::resume_successor(std::int64_t deadline_ns) {
  if (take_extras(1, 0) == 0) return std::nullopt;
  const auto ticket = sender_.post_resume(control_room(ledger_.next_token()), deadline_ns);
  if (!ticket) {
    return_extras(1, 1);
    return std::nullopt;
  }
  ledger_.record({.ended_position = issued_position(), .extra_slots = 1, .is_control = true});
  ledger_.note_signal();
  ++meter_.totals.counters.enables;
  return ticket;
}

// It leaves a slot for the piece whose completion will retire it.
void Backlog::park(const Sender::Ticket& ticket) {
  if (requests_.empty() || take_extras(1, 1) == 0) return;
  if (!sender_.post_park(ticket, control_room(ledger_.next_token()))) return return_extras(1, 1);
  ledger_.record({.ended_position = issued_position(), .extra_slots = 1, .is_control = true});
  has_unsignalled_extras_ = true;
  ++meter_.totals.counters.waits;
}

Ledger::Retirement Backlog::retire(ibv_wc& wc) {
  const bool is_gap = wc.wr_id == ledger_.gap_token();
  const Ledger::Retirement retired = ledger_.retire(wc);
  if (!is_gap) retired_position_ += Slots::ahead(retired.ended_position, retired_position_);
  return_extras(retired.extra_slots, retired.cq_entries);
  is_blocked_ = false;
  tend(0);
  if (wc.status != IBV_WC_SUCCESS && wc.status != IBV_WC_WR_FLUSH_ERR && !retired.is_visible) {
    warn({"a WAIT or ENABLE failed despite the self-test; set PERF_SHIM_BACKEND=software"});
  }
  return retired;
}

void Backlog::clear() {
  const Ledger::Retirement retired = ledger_.retire_all();
  return_extras(retired.extra_slots, retired.cq_entries);
  PERF_SHIM_INVARIANT(extra_slots_ == 0);
  requests_.clear();
  has_unsignalled_extras_ = is_blocked_ = false;
  tend(0);
}

void Backlog::trim() {
  if (!is_drained()) return;
  requests_.trim(0);
  ledger_.trim(0);
}

Flow::Progress Backlog::progress(Direction direction, bool may_post) {
  const Ledger::Account& account = ledger_.account(direction);
  const bool has_work = may_post && !requests_.empty() && !is_blocked_ &&
                        direction_of(requests_.front().wr()) == direction;
  return {account.covered - account.completed, account.completed, has_work};
}

}  // namespace perf_shim
