// Completions, and the queue's changes of state.
#include <algorithm>
#include <mutex>

#include "perf_shim/log/warning.hpp"
#include "perf_shim/queue/send_queue.hpp"

namespace perf_shim {

SendQueue::SendQueue(std::unique_ptr<Sender> sender, const Shape& shape, Headroom& headroom)
    : shape_(shape), sender_(std::move(sender)), headroom_(headroom) {}

SendQueue::Completed SendQueue::complete(ibv_wc& wc, bool delivering) {
  const std::lock_guard guard(lock_);
  if (!ledger_.owns(wc)) return {};
  const Ledger::Retirement retired = ledger_.retire(wc);
  if (retired.extras > 0) return_extras(retired.extras);
  if (shape_.traits.frees_slots_on_ack || (retired.visible && delivering)) {
    set_freed(ledger_.retired_requests());
  }

  Completed completed{
      .visible = retired.visible,
      .is_send = true,
      .needs_port = !backlog_.empty() || retired.entry.posted_ns != 0,
      .retired_requests = ledger_.retired_requests(),
      .timing = {retired.entry.posted_ns, retired.entry.delivered_bytes, retired.entry.held_ns,
                 retired.charged_bytes, retired.entry.direction}};
  blocked_ = false;
  if (retired.charged_bytes > 0) {
    for (const DirectLane& lane : path_.lanes->values)
      completed.needs_port |= lane.whole_bytes == 0;
  }
  if (wc.status != IBV_WC_SUCCESS) [[unlikely]] {
    if (retired.entry.control && wc.status != IBV_WC_WR_FLUSH_ERR) {
      warn({"a WAIT or ENABLE failed despite the self-test; set PERF_SHIM_BACKEND=software"});
    }
    stop_locked();
    completed.needs_port = true;
    completed.timing = {};
  }
  if (enable_token_ && !ledger_.holds(*enable_token_)) [[unlikely]] {
    enable_token_.reset();
    sender_->return_gate();
    completed.needs_port = true;
  }
  if (pause_token_ && !ledger_.holds(*pause_token_)) [[unlikely]] {
    pause_token_.reset();
    sender_->end_pause();
  }
  if (timer_token_) [[unlikely]] {
    return_timer_if_done();
    completed.needs_port = true;
  }
  if (!active_) trim_if_idle();
  return completed;
}

void SendQueue::free_slots(std::uint32_t retired_requests) {
  const std::lock_guard guard(lock_);
  if (!shape_.traits.frees_slots_on_ack) set_freed(retired_requests);
}

bool SendQueue::take_extras(std::uint32_t count) {
  if (extras_ + count > shape_.extra_slots || !ledger_.reserve(backlog_.size() + count) ||
      !headroom_.take(count)) {
    return false;
  }
  extras_ += count;
  close_express_lane();
  return true;
}

void SendQueue::return_extras(std::uint32_t count) {
  extras_ -= count;
  headroom_.give_back(count);
}

SendQueue::Status SendQueue::status() {
  const std::lock_guard guard(lock_);
  Status status{.has_backlog = !backlog_.empty(), .holds_gate = enable_token_ || timer_token_};
  for (const Direction direction : directions) {
    status.accounts[direction] = ledger_.account(direction);
  }
  if (status.has_backlog && !blocked_ && state_ == State::scheduling) {
    status.ready = direction_of(backlog_.front().wr());
  }
  return status;
}

bool SendQueue::harvest(PerDirection<Traffic>& traffic, Counters& counters) {
  const std::lock_guard guard(lock_);
  close_express_lane();
  counters_.requests += accepted_ - std::exchange(harvested_, accepted_);
  active_ = counters_.requests > 0 || !backlog_.empty();
  for (std::size_t opcode = 0; opcode < express_tally_.size(); ++opcode) {
    Traffic& own = traffic_[opcode == IBV_WR_RDMA_READ ? Direction::inbound : Direction::outbound];
    own.small_requests += express_tally_[opcode] / express_request;
    own.small_bytes += std::exchange(express_tally_[opcode], 0) % express_request;
  }
  for (const Direction direction : directions) {
    Traffic& own = traffic_[direction];
    // A long request is posted once, but its job is bulk for as long as it moves.
    if (own.large_requests == 0 && own.large_bytes > 0) own.peak_large_bytes = own.large_bytes;
    traffic[direction].merge(std::exchange(own, {}));
  }
  counters += std::exchange(counters_, {});
  if (!active_) trim_if_idle();
  return active_;
}

// What stays is enough for a client that sends a few requests now and then.
void SendQueue::trim_if_idle() {
  if (!backlog_.empty()) return;
  backlog_.trim(4);
  ledger_.trim(16);
}

void SendQueue::open_gate() {
  const std::lock_guard guard(lock_);
  sender_->open_gate();
}

void SendQueue::watch_timer(std::int64_t now_ns) {
  const std::lock_guard guard(lock_);
  sender_->watch_timer(now_ns);
}

void SendQueue::return_timer_if_done() {
  if (timer_token_ && ledger_.holds(*timer_token_)) return;
  timer_token_.reset();
  sender_->return_timer();
}

void SendQueue::release_backlog() {
  const std::lock_guard guard(lock_);
  release_backlog_locked();
}

void SendQueue::release_backlog_using(std::uint32_t lkey) {
  const std::lock_guard guard(lock_);
  for (auto position = backlog_.begin_position(); backlog_.holds(position); ++position) {
    if (backlog_.at(position).uses_key(lkey)) return release_backlog_locked();
  }
}

void SendQueue::start(const Path& path) {
  const std::lock_guard guard(lock_);
  path_ = path;
  state_ = State::scheduling;
  active_ = false;
  close_express_lane();
}

void SendQueue::stop() {
  const std::lock_guard guard(lock_);
  state_ = State::passing;
  stop_locked();
}

void SendQueue::stop_locked() {
  close_express_lane();
  if (state_ == State::scheduling) state_ = State::passing;
  release_backlog_locked();
  sender_->open_gate();
}

void SendQueue::freeze() {
  const std::lock_guard guard(lock_);
  state_ = State::frozen;
  sender_->open_gate();
}

void SendQueue::clear() {
  const std::lock_guard guard(lock_);
  return_extras(ledger_.clear());
  backlog_.clear();
  enable_token_.reset();
  sender_->return_gate();
  pause_token_.reset();
  sender_->end_pause();
  return_timer_if_done();
  close_express_lane();
  counters_.requests += accepted_ - harvested_;
  harvested_ = accepted_ = freed_ = ledger_.retired_requests();
  blocked_ = false;
  state_ = State::passing;
}

}  // namespace perf_shim
