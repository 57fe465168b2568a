#include "perf_shim/ucx/endpoint.hpp"

#include "perf_shim/base/invariant.hpp"
#include "perf_shim/ucx/interface.hpp"

namespace perf_shim::ucx {
namespace {

void report(Completion* completion, Status status, bool is_last) {
  if (completion == nullptr) return;
  if (completion->status == ok) completion->status = status;
  if (is_last && --completion->count == 0) completion->finish(completion);
}

}  // namespace

bool Endpoint::join_port() {
  Port* port = route_->port;
  if (port_ != nullptr || port == nullptr) return port_ != nullptr;
  queue_.max_reads = route_->max_reads;
  port->attach(queue_, route_->peer, route_->serial);
  port_ = port;
  return true;
}

std::optional<Status> Endpoint::accept(const Transfer& transfer) {
  // The transport would refuse it too, as others are waiting for its resources.
  if (first_ != nullptr && !is_retrying_) return no_resource;
  try {
    if (!join_port()) return std::nullopt;
    iovs_.assign(transfer.iovs.begin(), transfer.iovs.end());
  } catch (const std::bad_alloc&) {
    return std::nullopt;
  }
  transfer_ = {transfer};
  transfer_->iovs = iovs_;
  leave_ = {};
  news_.request = {transfer.direction, transfer.length, iovs_.size() == 1 && iovs_[0].count == 1};
  tell_port(Look::late);
  const Status status = post_pieces();
  if (status == no_resource) await_resources();
  // No completion may come before we have returned, but a refusal can be the caller's to see.
  const Status refusal = transfer_ && transfer_->offset == 0 ? transfer_->failure : ok;
  if (refusal != ok) end_transfer();
  update_standing();
  return refusal != ok ? refusal : in_progress;
}

void Endpoint::tell_port(Look look) {
  news_.has_more = first_ != nullptr;
  const PulledQueue::Leave more = port_->attend(queue_, news_, look);
  news_.request.reset();
  news_.timing = {};
  has_news_ = false;
  if (more.bytes > 0)
    leave_ = {leave_.bytes + more.bytes, more.piece_bytes, more.is_timed, more.now_ns};
  interface_.note_visit(more.now_ns);
}

// Returns no_resource if the transport has to be waited for, and else ok.
Status Endpoint::post_pieces() {
  while (transfer_ && leave_.bytes > 0 && transfer_->failure == ok) {
    const bool is_last = leave_.bytes < leave_.piece_bytes + PulledQueue::least_piece_bytes;
    const Status status = post_piece(is_last ? leave_.bytes : leave_.piece_bytes);
    if (status == no_resource) {
      leave_.is_timed = false;
      return status;
    }
    if (status < 0) transfer_->failure = status;
  }
  return ok;
}

Status Endpoint::post_piece(std::uint64_t bytes) {
  try {
    if (spare_pieces_.empty()) spare_pieces_.emplace_back();
  } catch (const std::bad_alloc&) {
    return no_resource;
  }
  Accepted& transfer = *transfer_;
  const Direction direction = transfer.direction;
  const bool is_whole = bytes == transfer.length;
  const bool is_last = transfer.offset + bytes == transfer.length;
  Piece& piece = spare_pieces_.front() = {
      {[](Completion* self) { static_cast<Piece*>(self)->endpoint->retire_oldest(); }, 1, ok},
      this,
      transfer.completion,
      is_last,
      direction,
      transfer.is_released ? 0 : bytes,
      news_.completed_bytes[direction],
      leave_.is_timed ? leave_.now_ns : 0};
  Iov part = iovs_[0];
  part.buffer += transfer.offset;
  part.length = bytes;
  const Status status = interface_.zero_copy(direction)(
      handle, is_whole ? iovs_.data() : &part, is_whole ? iovs_.size() : 1,
      transfer.remote_address + transfer.offset, transfer.remote_key, &piece);
  if (status < 0) return status;

  pieces_.splice(pieces_.end(), spare_pieces_, spare_pieces_.begin());
  news_.posted_bytes[direction] += piece.charged_bytes;
  Meter::Totals& totals = queue_.puller.meter.totals;
  totals.large_bytes[direction] += bytes;
  totals.counters.sub_requests += static_cast<std::uint64_t>(!is_whole);
  totals.counters.split_requests += static_cast<std::uint64_t>(!is_whole && transfer.offset == 0);
  leave_.bytes -= bytes;
  transfer.offset += bytes;
  if (is_last) end_transfer();
  return status;
}

// The transport completes an endpoint's work in order, also when it fails.
void Endpoint::retire_oldest() {
  const Piece piece = pieces_.front();
  PERF_SHIM_INVARIANT(piece.count == 0);
  spare_pieces_.splice(spare_pieces_.begin(), pieces_, pieces_.begin());
  const std::uint64_t completed_bytes = news_.completed_bytes[piece.direction] +=
      piece.charged_bytes;
  if (piece.posted_ns != 0 && piece.status == ok) {
    news_.timing = {
        .posted_ns = piece.posted_ns,
        .flow_delivered_bytes = static_cast<std::uint32_t>(completed_bytes - piece.completed_bytes),
        .retired_bytes = static_cast<std::uint32_t>(piece.charged_bytes),
        .direction = piece.direction};
  }
  if (transfer_ && transfer_->failure == ok) transfer_->failure = piece.status;
  has_news_ = true;
  interface_.note_completion();
  update_standing();
  report(piece.owed, piece.status, piece.ends_transfer);
}

void Endpoint::end_transfer() {
  const Accepted& transfer = *transfer_;
  if (transfer.is_followed_by_fence) interface_.real.fence(handle, 0);
  if (transfer.offset < transfer.length) {
    news_.request = PulledQueue::Request{};
    has_news_ = true;
  }
  transfer_.reset();
  leave_ = {};
}

// The rest of a failed transfer stays unsent. Its newest piece reports it, if that is still to
// come.
void Endpoint::abandon() {
  const Accepted transfer = *transfer_;
  const bool has_piece = !pieces_.empty() && !pieces_.back().ends_transfer;
  if (has_piece) pieces_.back().ends_transfer = true;
  end_transfer();
  update_standing();
  report(transfer.completion, transfer.failure, !has_piece);
}

// Returns in_progress if there is more to do at once.
Status Endpoint::step() {
  if (!transfer_) return retry_first();
  if (post_pieces() == no_resource) return no_resource;
  if (transfer_ && transfer_->failure != ok) abandon();
  return transfer_ ? ok : in_progress;
}

Status Endpoint::retry_first() {
  if (first_ == nullptr) return ok;
  // Once it has succeeded, it is no longer ours to look at.
  Pending* request = std::exchange(first_, first_->next);
  const bool is_followed_by_fence = request->is_followed_by_fence;
  --waiting_;
  is_retrying_ = true;
  const Status status = request->retry(request);
  is_retrying_ = false;
  if (status == ok) {
    if (!is_followed_by_fence || handle == nullptr) return in_progress;
    interface_.real.fence(handle, 0);
    if (transfer_) transfer_->is_followed_by_fence = true;
    return in_progress;
  }
  if (first_ == nullptr) last_ = request;
  request->next = std::exchange(first_, request);
  request->is_followed_by_fence = is_followed_by_fence;
  ++waiting_;
  return status == in_progress || transfer_ ? in_progress : no_resource;
}

// One step at a time, as the transport takes its endpoints in turn.
Status Endpoint::on_resources(Pending* deputy) {
  const std::shared_ptr<Endpoint> self = static_cast<Deputy*>(deputy)->endpoint->shared_from_this();
  Status status = self->step();
  if (status == in_progress && !self->transfer_ && self->first_ == nullptr) status = ok;
  self->is_deputy_in_line_ = status != ok;
  self->update_standing();
  return status;
}

// If the transport says that it has resources after all, the next progress tries again.
void Endpoint::await_resources() {
  if (!is_deputy_in_line_)
    is_deputy_in_line_ = interface_.real.pending_add(handle, &deputy_, 0) == ok;
}

Status Endpoint::add_pending(Pending* request, unsigned flags) {
  if (!is_held_ && !is_retrying_ && !is_deputy_in_line_) {
    if (const Status status = interface_.real.pending_add(handle, &deputy_, flags)) return status;
    is_deputy_in_line_ = true;
  }
  request->next = nullptr;
  request->is_followed_by_fence = false;
  (first_ == nullptr ? first_ : last_->next) = request;
  last_ = request;
  if (waiting_++ == 0) update_standing();
  return ok;
}

void Endpoint::purge(Purged purged, void* argument) {
  if (std::exchange(is_deputy_in_line_, false))
    interface_.real.pending_purge(
        handle, [](Pending* /*deputy*/, void* /*argument*/) {}, nullptr);
  Pending* request = std::exchange(first_, nullptr);
  waiting_ = 0;
  update_standing();
  while (request != nullptr && purged != nullptr)
    purged(std::exchange(request, request->next), argument);
}

Status Endpoint::flush(unsigned flags, Completion* completion) {
  const bool cancels = (flags & flush_cancels) != 0;
  if (cancels && transfer_ && transfer_->failure == ok) transfer_->failure = canceled;
  if (!(cancels ? transfer_.has_value() : refuses_sends()))
    return interface_.real.flush(handle, flags, completion);
  update_standing();
  return completion == nullptr ? in_progress : no_resource;
}

void Endpoint::note_fence() {
  if (transfer_) transfer_->is_followed_by_fence = true;
  if (first_ != nullptr && !is_retrying_) last_->is_followed_by_fence = true;
}

void Endpoint::destroy() {
  purge(nullptr, nullptr);
  if (transfer_) {
    if (transfer_->failure == ok) transfer_->failure = canceled;
    abandon();
  }
  interface_.real.destroy(handle);
  handle = nullptr;
  if (port_ != nullptr && !interface_.is_inherited()) port_->detach(queue_);
  port_ = nullptr;
  has_news_ = false;
  update_standing();
}

bool Endpoint::progress() {
  const bool is_released =
      transfer_ && !transfer_->is_released && !interface_.schedules(transfer_->direction);
  if (is_released) news_.request = PulledQueue::Request{};
  const bool has_moved =
      is_released || has_news_ || queue_.has_leave.load(std::memory_order_relaxed);
  if (has_moved && port_ != nullptr) tell_port(interface_.take_look());
  if (is_released) {
    transfer_->is_released = true;
    leave_ = {transfer_->length - transfer_->offset, transfer_->length};
  }
  if (transfer_ && transfer_->failure != ok) abandon();

  Status status = is_deputy_in_line_ ? ok : in_progress;
  while (status == in_progress && !is_deputy_in_line_) status = step();
  if (status == no_resource) await_resources();
  update_standing();
  return has_moved;
}

void Endpoint::update_standing() {
  const bool is_held = transfer_ || (first_ != nullptr && !is_deputy_in_line_);
  const bool awaits_leave = transfer_ && leave_.bytes == 0 && transfer_->failure == ok;
  const bool has_failed = transfer_ && transfer_->failure != ok;
  interface_.note_standing({.was_held = std::exchange(is_held_, is_held),
                            .is_held = is_held,
                            .is_busy = is_held || has_news_ || first_ != nullptr,
                            .needs_progress = has_news_ || has_failed ||
                                              (is_held && !awaits_leave && !is_deputy_in_line_)},
                           own_entry_, entry_);
}

}  // namespace perf_shim::ucx
