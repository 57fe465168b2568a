#pragma once

#include "perf_shim/base/clock.hpp"
#include "perf_shim/base/posix.hpp"
#include "perf_shim/queue/completion_queue.hpp"
#include "perf_shim/queue/queue_pair.hpp"

namespace perf_shim {

// Repeats a post that lacked only slots which would have been free without us: those of our pieces,
// and those that this provider frees without a poll.
SendQueue::Posted post_with_retries(QueuePair& qp, auto post) {
  constexpr std::int64_t patience_ns = 20 * commit_horizon_ns;
  SendQueue::Posted posted = post();
  const bool is_full = posted.error == ENOMEM || posted.error == ENOSPC;
  if (!posted.is_crowded_out && !(is_full && qp.queue.shape().traits.frees_slots_on_ack))
    return posted;
  const CancellationDeferred cancellation_deferred;
  const auto has_verdict = [&] {
    qp.send_cq.reap();
    posted = post();
    return !posted.is_crowded_out;
  };
  wait_until(has_verdict, patience_ns);
  posted.needs_port = true;
  return posted;
}

}  // namespace perf_shim
