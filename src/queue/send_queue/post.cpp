// The way in: the direct lane, or else the backlog.
#include <algorithm>
#include <cerrno>
#include <mutex>

#include "perf_shim/queue/send_queue.hpp"

namespace perf_shim {
namespace {

constexpr std::size_t direct_chain_capacity = 32;

}  // namespace

SendQueue::Posted SendQueue::post(ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  const std::lock_guard guard(lock_);
  return post_locked(wr, bad_wr);
}

SendQueue::Posted SendQueue::post_together(std::span<ibv_send_wr> chain,
                                           const PostItself& post_itself) {
  const std::lock_guard guard(lock_);
  if (chain.size() > free_slot_count()) return {.error = shape_.traits.overfull_batch_error()};
  const auto can_defer = [this](const ibv_send_wr& wr) { return is_ordinary(wr, length_of(wr)); };
  const bool may_be_refused = state_ != State::scheduling && !shape_.traits.queues_before_ready;
  if (may_be_refused || !std::ranges::all_of(chain, can_defer)) {
    return {post_unscheduled(chain, post_itself), !std::exchange(active_, true)};
  }
  if (!ledger_.reserve(backlog_.size() + static_cast<std::uint32_t>(chain.size()))) return {ENOMEM};
  ibv_send_wr* bad_wr = nullptr;
  Posted posted = post_locked(chain.data(), &bad_wr);
  if (bad_wr != nullptr && bad_wr != chain.data()) [[unlikely]] {
    // There was no memory to defer the rest, and it is too late to refuse it.
    posted.error = post_unscheduled({bad_wr, chain.data() + chain.size()},
                                    [&] { return sender_->post_now(bad_wr, &caller_.refused); });
  }
  return posted;
}

int SendQueue::post_unscheduled(std::span<ibv_send_wr> chain, const PostItself& post_itself) {
  close_express_lane();
  release_backlog_locked();
  if (!ledger_.reserve(static_cast<std::uint32_t>(chain.size()))) return ENOMEM;
  for (ibv_send_wr& wr : chain) record_direct(wr, length_of(wr), Route::free);
  const int error = post_itself();
  const bool are_queued =
      error == 0 || (shape_.traits.queues_before_ready && qp()->state < IBV_QPS_RTS);
  for (std::size_t left = are_queued ? 0 : chain.size(); left > 0; --left) undo_direct();
  return error;
}

inline SendQueue::Posted SendQueue::post_locked(ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  Posted posted{.needs_port = !std::exchange(active_, true)};
  while (wr != nullptr) {
    const ibv_send_wr* first = wr;
    posted.error = is_full() ? ENOMEM : post_direct(wr);
    if (posted.error == 0 && wr == first) {
      posted.error = defer(*wr);
      posted.needs_port = true;
      if (posted.error == 0) wr = wr->next;
    }
    if (posted.error != 0) [[unlikely]] {
      *bad_wr = wr;
      break;
    }
  }
  open_express_lane();
  return posted;
}

// It closes at each harvest, so a new rule for small requests applies from the next one.
void SendQueue::open_express_lane() {
  const bool is_plain = !shape_.signal_all && !shape_.traits.frees_slots_on_ack;
  const bool all_free = state_ == State::scheduling &&
                        is_free(Direction::outbound, small_request_bytes - 1) &&
                        is_free(Direction::inbound, small_request_bytes - 1);
  // The general way makes room in the ledger, and records a new peak for as long as that matters.
  const std::uint32_t peak =
      std::max(traffic_.values[0].peak_requests, traffic_.values[1].peak_requests);
  if (!is_plain || !all_free || !backlog_.empty() || extras_ > 0) return close_express_lane();
  express_depth_ = static_cast<std::int32_t>(std::min(
      peak < rate_outstanding_requests ? peak : shape_.caps.max_send_wr, ledger_.capacity()));
  express_room_ = express_depth_ - static_cast<std::int32_t>(accepted_ - freed_);
}

int SendQueue::refuse_express(int error) {
  const std::lock_guard guard(lock_, std::adopt_lock);
  undo_direct();
  *caller_.bad_wr = caller_.wr;
  return error;
}

// Posts as much of the chain as may go straight to the provider, and moves `wr` past that.
int SendQueue::post_direct(ibv_send_wr*& wr) {
  std::array<ibv_send_wr, direct_chain_capacity> copies;  // the caller's list is not ours to change
  ibv_send_wr* const first = wr;
  ibv_send_wr* end = copies.data();
  for (; wr != nullptr && end != copies.end() && !is_full(); wr = wr->next, ++end) {
    const bool has_valid_list = static_cast<unsigned>(wr->num_sge) <= shape_.caps.max_send_sge;
    const std::uint64_t length = has_valid_list ? length_of(*wr) : ~std::uint64_t{0};
    const Route chosen = route(*wr, length);
    if (chosen == Route::backlog) break;
    if (!ledger_.reserve(1)) [[unlikely]] {
      if (wr == first) return ENOMEM;
      break;
    }
    *end = *wr;
    end->next = end + 1;
    record_direct(*end, has_valid_list ? length : 0, chosen);
  }
  if (wr == first) return 0;
  end[-1].next = nullptr;

  ibv_send_wr* refused = nullptr;
  const int error = sender_->post_now(copies.data(), &refused);
  if (error != 0) [[unlikely]] {
    // Soft-RoCE can fail at the doorbell, with all of them queued and none to blame.
    if (refused == nullptr) {
      wr = nullptr;
      return error;
    }
    for (const ibv_send_wr* copy = refused; copy != end; ++copy) undo_direct();
    wr = first;
    for (const ibv_send_wr* copy = copies.data(); copy != refused; ++copy) wr = wr->next;
  }
  return error;
}

inline SendQueue::Route SendQueue::route(const ibv_send_wr& wr, std::uint64_t length) {
  if (state_ != State::scheduling) [[unlikely]]
    return Route::free;
  const Direction direction = direction_of(wr);
  if (backlog_.empty() && is_free(direction, length)) [[likely]]
    return Route::free;

  // Only the provider can say whether it takes the request, and it must see them in order.
  if (!is_ordinary(wr, length)) {
    release_backlog_locked();
    return Route::free;
  }
  const Ledger::Account& account = ledger_.account(direction);
  const bool fits =
      length >= small_request_bytes &&
      length <= (*path_.lanes)[direction].whole_bytes.load(std::memory_order_relaxed) &&
      account.posted - account.completed + length <=
          lease_bytes_[direction].load(std::memory_order_relaxed);
  return backlog_.empty() && fits ? Route::leased : Route::backlog;
}

// Whether every provider takes it, so that we can promise to post it later.
bool SendQueue::is_ordinary(const ibv_send_wr& wr, std::uint64_t length) const {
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

inline void SendQueue::record_direct(ibv_send_wr& wr, std::uint64_t length, Route route) {
  const Direction direction = direction_of(wr);
  may_split(wr, length);
  count(direction, length);
  if (length >= small_request_bytes) traffic_[direction].large_bytes += length;
  Ledger::Entry entry{.wr_id = wr.wr_id,
                      .direction = direction,
                      .ends_request = true,
                      .visible = wants_completion(wr)};
  bool wants_signal = needs_slot_signal();
  if (route == Route::leased) {
    entry.charged_bytes = static_cast<std::uint32_t>(length);
    const Ledger::Account& account = ledger_.account(direction);
    wants_signal |= account.posted - account.covered + length >
                    (*path_.lanes)[direction].whole_bytes.load(std::memory_order_relaxed) / 4;
  }
  entry.extra = wants_signal && !entry.visible && take_extras(1);
  wr.wr_id = ledger_.record(entry);
  if (entry.visible || entry.extra) signal(wr);
}

void SendQueue::undo_direct() {
  if (ledger_.undo().extra) return_extras(1);
  --accepted_;
}

int SendQueue::defer(const ibv_send_wr& wr) {
  // The ledger keeps room for the whole backlog, so that releasing it cannot fail.
  if (!backlog_.reserve(1) || !ledger_.reserve(backlog_.size() + 1)) return ENOMEM;
  Request& request = backlog_.push_back();
  try {
    request.assign(wr, may_split(wr, length_of(wr)));
  } catch (const std::bad_alloc&) {
    backlog_.pop_back();
    return ENOMEM;
  }
  count(direction_of(wr), request.length());
  return 0;
}

inline void SendQueue::count(Direction direction, std::uint64_t length) {
  const std::uint32_t outstanding = ++accepted_ - freed_;
  Traffic& traffic = traffic_[direction];
  if (length < small_request_bytes) {
    ++traffic.small_requests;
    traffic.small_bytes += length;
  } else {
    ++traffic.large_requests;
    traffic.peak_large_bytes = std::max(traffic.peak_large_bytes, outstanding * length);
  }
  traffic.peak_requests = std::max(traffic.peak_requests, outstanding);
}

// A type 1 window is bound through the send queue, but by a call of its own.
int SendQueue::bind_window(decltype(ibv_context_ops::bind_mw) provider, ibv_mw* window,
                           ibv_mw_bind bind) {
  const std::lock_guard guard(lock_);
  if (is_full()) return ENOMEM;
  ibv_send_wr wr{.wr_id = bind.wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind.send_flags};
  const auto post_itself = [&] {
    bind.wr_id = wr.wr_id;
    bind.send_flags = wr.send_flags;
    return provider(qp(), window, &bind);
  };
  return post_unscheduled({&wr, 1}, std::cref(post_itself));
}

}  // namespace perf_shim
