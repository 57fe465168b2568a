// A port's dealings with queues that it cannot post to.
#include "perf_shim/base/clock.hpp"
#include "perf_shim/queue/port.hpp"

namespace perf_shim {
namespace {

// Half of the send queue that UCX gives an endpoint.
constexpr std::uint64_t most_pulled_pieces = 128;
constexpr std::int64_t longest_unanswered_ns = 1_s;

// Cuts as a Backlog does.
std::uint64_t piece_bytes_for(const PulledQueue& queue, const Grant& grant) {
  const PulledQueue::Request& request = queue.request;
  if (!request.may_cut || (!request.is_started && request.bytes <= grant.whole_bytes))
    return request.bytes;
  const std::uint64_t read_bytes = request.direction == Direction::inbound
                                       ? grant.path_bytes / std::max(queue.max_reads, 1U)
                                       : 0;
  const std::uint64_t bytes =
      std::max({grant.piece_bytes, read_bytes,
                grant.may_grow ? grant.window_bytes / most_pulled_pieces : 0});
  return bytes - bytes % PulledQueue::least_piece_bytes;
}

}  // namespace

void Port::attach(PulledQueue& queue, const PeerId& peer, std::uint32_t serial) {
  const std::lock_guard guard(lock_);
  for (Flow& flow : queue.flows.values) flow.is_pulled = true;
  join_schedulers(queue.flows, &queue, peer, serial);
}

void Port::detach(PulledQueue& queue) {
  const std::lock_guard guard(lock_);
  const std::int64_t now_ns = monotonic_ns();
  queue.request = {};
  queue.has_more = false;
  update(queue, now_ns);
  leave_schedulers(queue.flows);
  dispatch(now_ns);
}

PulledQueue::Leave Port::attend(PulledQueue& queue, const PulledQueue::News& news, Look look_kind) {
  const std::lock_guard guard(lock_);
  const std::int64_t now_ns = monotonic_ns();
  if (news.request) {
    queue.request = *news.request;
    queue.granted_bytes = news.posted_bytes;
    queue.leave = {};
  }
  queue.completed_bytes = news.completed_bytes;
  queue.has_more = news.has_more;
  update(queue, now_ns);
  if (news.timing.posted_ns != 0)
    observe(queue.flows[news.timing.direction], news.timing, look_kind, now_ns);

  Flow& flow = queue.flows[queue.request.direction];
  const bool is_light = news.request && queue.request.bytes <= light_window_bytes &&
                        !news.has_more && flow.progress.in_flight_bytes == 0;
  if (is_light && flow.scheduler->is_busy_besides(flow))
    serve(*flow.scheduler, flow.scheduler->next_ahead(flow, now_ns), now_ns);
  dispatch(now_ns);

  queue.has_leave.store(false, std::memory_order_relaxed);
  queue.leave.now_ns = now_ns;
  return std::exchange(queue.leave, {});
}

void Port::update(PulledQueue& queue, std::int64_t now_ns) {
  for (const Direction direction : directions) {
    const std::uint64_t completed_bytes = queue.completed_bytes[direction];
    const Flow::Progress progress{queue.granted_bytes[direction] - completed_bytes, completed_bytes,
                                  queue.request.bytes > 0 && queue.request.direction == direction};
    Flow& flow = queue.flows[direction];
    if (progress.has_work || flow.progress != progress)
      flow.scheduler->update(flow, progress, now_ns);
  }
  const bool is_pending = queue.request.bytes > 0 || queue.has_more;
  if (std::exchange(queue.is_pending, is_pending) == is_pending) return;
  is_pending ? ++pending_qps_ : --pending_qps_;
  is_pending ? ++queue.puller.pending_queues : --queue.puller.pending_queues;
}

// What has leave counts as in flight. If it is never fetched, the flow stalls like any other.
void Port::serve_pulled(Scheduler& scheduler, const Scheduler::Turn& turn, std::int64_t now_ns) {
  PulledQueue& queue = *static_cast<PulledQueue*>(turn.flow->owner);
  PulledQueue::Request& request = queue.request;
  const Grant& grant = turn.grant;
  const std::uint64_t piece_bytes = piece_bytes_for(queue, grant);
  std::uint64_t bytes = (grant.room_bytes + piece_bytes - 1) / piece_bytes * piece_bytes;
  if (bytes + PulledQueue::least_piece_bytes > request.bytes) bytes = request.bytes;

  request.bytes -= bytes;
  request.is_started = true;
  queue.granted_bytes[request.direction] += bytes;
  queue.leave = {queue.leave.bytes + bytes, piece_bytes, grant.now_ns != 0};
  queue.has_leave.store(true, std::memory_order_relaxed);
  queue.puller.is_called.store(true, std::memory_order_release);
  scheduler.served(
      turn, {.bytes = bytes,
             .oversized_bytes = !request.may_cut && bytes > 4 * grant.piece_bytes ? bytes : 0});
  update(queue, now_ns);
}

bool Port::is_neglected(Puller& puller, std::int64_t now_ns) {
  if (puller.pending_queues == 0 || !puller.is_called.exchange(true) || puller.answered_ns == 0)
    puller.answered_ns = now_ns;
  return now_ns - puller.answered_ns > longest_unanswered_ns;
}

}  // namespace perf_shim
