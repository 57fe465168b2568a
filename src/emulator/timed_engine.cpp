// A WQE's way from the host to its completion.
#include "timed_engine.hpp"

#include <endian.h>

#include <cmath>

#include "distance.hpp"
#include "perf_shim/base/posix.hpp"
#include "random.hpp"

namespace perf_shim::nic {
namespace {

bool is_control(const Wqe& wqe) {
  return wqe.opcode == opcode_wait || wqe.opcode == opcode_enable || wqe.opcode == MLX5_OPCODE_NOP;
}

bool is_modelled(const Wqe& wqe) {
  return wqe.opcode == MLX5_OPCODE_RDMA_WRITE || wqe.opcode == MLX5_OPCODE_RDMA_READ ||
         needs_receive(wqe);
}

bool is_helper(const Qp& qp) { return qp.attributes.dest_qp_num == qp.number; }

}  // namespace

TimedEngine::TimedEngine(const Profile& profile, std::uint64_t seed, const Topology& topology)
    : Engine(profile.variant), profile_(profile), random_(seed) {
  if (!topology.racks.empty()) build_fabric(topology, seed);
}

double TimedEngine::charge_host_work(Context& context, double time_ns, const HostWork& work) {
  host_has_shim_ = work.has_shim;
  host_has_read_clock_ = work.goes_on || work.scheduler_passes > 0;
  time_ns_ = time_ns;
  context.memory.set_frozen(true);
  const ScopeExit thaw([&] { context.memory.set_frozen(false); });
  double done_ns =
      time_ns + profile_.host.time_ns((work.goes_on ? 0 : costs_of(0).poll) +
                                      work.scheduler_passes * shim_instructions::scheduler_pass);
  host_is_scheduling_ = work.goes_on;
  for (auto& [handle, cq] : context.cqs) {
    if (cq.consumed == (cq.produced & 0xffffffU)) continue;
    // Whoever ignores overruns does not say how far it has got.
    const std::uint32_t consumed = cq.ignores_overrun
                                       ? cq.produced & 0xffffffU
                                       : be32toh(context.memory.read<__be32>(cq.record_address));
    const std::uint32_t polled = (consumed - std::exchange(cq.consumed, consumed)) & 0xffffffU;
    const HostCosts costs = costs_of(cq.last_length);
    if (polled == 0) continue;
    done_ns += profile_.host.time_ns(costs.cqe + (polled - 1) * costs.further_cqe +
                                     scheduling_once(costs));
  }
  host_ns_ = done_ns;
  // The order of doorbells cannot be seen. A helper's follows those of the QPs that wait for it.
  helpers_.emplace();
  read_all_doorbells(context);
  const auto helpers = std::exchange(helpers_, std::nullopt);
  for (Qp* helper : helpers.value_or(std::vector<Qp*>())) enqueue(*helper);
  return std::exchange(host_ns_, std::nullopt).value_or(done_ns);
}

// A large request has passed unless the shim has read its clock, or the request goes on where the
// one before it ended.
HostCosts TimedEngine::costs_of(std::uint64_t length, bool is_piece) const {
  if (!host_has_shim_) return stock_costs;
  if (length < large_request_bytes) return passing_costs;
  return is_piece || host_has_read_clock_ ? scheduled_costs : passing_costs_for(length);
}

double TimedEngine::scheduling_once(const HostCosts& costs) {
  return costs.scheduling > 0 && !std::exchange(host_is_scheduling_, true) ? costs.scheduling : 0;
}

double TimedEngine::instructions_for(const Wqe& wqe, const HostCosts& costs) {
  if (wqe.opcode != opcode_enable) return is_control(wqe) ? costs.wait : costs.wqe;
  const std::uint32_t previous = std::exchange(enabled_counts_[wqe.object_number], wqe.index);
  return costs.wait + tick_instructions * static_cast<std::uint16_t>(wqe.index - previous);
}

// Doorbells cannot be seen. One is taken to follow each signalled WQE and each change between data
// and WAITs. Without the shim, WAITs are the paper's, whose provider posts them with their piece.
bool TimedEngine::rings_between(const Wqe& earlier, const Wqe& later) const {
  if (!host_has_shim_ && is_control(later)) return false;
  return earlier.signalled || is_control(earlier) != is_control(later);
}

// Fetches the QP's new WQEs.
void TimedEngine::enqueue(Qp& qp) {
  if (qp.state() == IBV_QPS_RESET) return remove_stream(qp);
  if (helpers_ && is_helper(qp)) return helpers_->push_back(&qp);
  Stream& stream =
      streams_.try_emplace(qp.number, Stream{.qp = &qp, .host = hosts_[qp.context->process]})
          .first->second;
  stream.peer_host = host_at(qp.attributes.ah_attr.grh.dgid.raw).value_or(stream.host);
  std::size_t unrung = stream.jobs.size();
  HostCosts costs = stock_costs;
  const auto ring = [&] {
    if (unrung == stream.jobs.size()) return;
    if (host_ns_) *host_ns_ += profile_.host.time_ns(costs.post) + profile_.host.doorbell_cpu_ns;
    const double ready_ns =
        host_ns_ ? *host_ns_ + profile_.doorbell_ns : time_ns_ + profile_.enable_ns;
    for (; unrung < stream.jobs.size(); ++unrung) stream.jobs[unrung].ready_ns = ready_ns;
  };

  QpProgress& progress = qp.progress;
  while (progress.send_position != progress.send_limit) {
    Job job{fetch(qp, progress.send_position), progress.send_position};
    progress.send_position = static_cast<std::uint16_t>(job.position + job.wqe.blocks);
    if (unrung < stream.jobs.size() && rings_between(stream.jobs.back().wqe, job.wqe)) ring();
    // A helper has its NOPs written by hand, with one doorbell for all.
    if (host_ns_ && job.wqe.opcode == MLX5_OPCODE_NOP && is_helper(qp)) {
      *host_ns_ += profile_.host.time_ns(tick_instructions);
      stream.jobs.push_back(std::move(job));
      continue;
    }
    costs = costs_of(job.wqe.length, job.wqe.remote_address == stream.next_address);
    if (job.wqe.remote_address != 0) stream.next_address = job.wqe.remote_address + job.wqe.length;
    if (host_ns_)
      *host_ns_ += profile_.host.time_ns(instructions_for(job.wqe, costs) + scheduling_once(costs));
    stream.jobs.push_back(std::move(job));
  }
  ring();
  schedule(time_ns_, Step::look, qp.number);
}

void TimedEngine::remove(Qp& qp) {
  remove_stream(qp);
  Engine::remove(qp);
}

void TimedEngine::remove_stream(const Qp& qp) {
  enabled_counts_.erase(qp.number);
  const auto found = streams_.find(qp.number);
  if (found == streams_.end()) return;
  for (Link& each : links_)
    std::erase_if(each.rotation, [&](const Turn& turn) { return turn.stream == &found->second; });
  streams_with_wqes_[found->second.host] -= static_cast<int>(found->second.has_wqes);
  streams_.erase(found);
}

void TimedEngine::schedule(double time_ns, Step step, std::uint32_t subject) {
  events_.push({time_ns, scheduled_events_++, step, subject});
}

void TimedEngine::run_next_event() {
  time_ns_ = next_event_ns();
  if (fabric_ && fabric_->next_event_ns() == time_ns_) return fabric_->run_next_event();
  const Event event = events_.top();
  events_.pop();
  if (event.step == Step::serve) {
    links_[event.subject].is_due = false;
    return serve(event.subject);
  }
  const auto found = streams_.find(event.subject);
  if (found == streams_.end()) return;
  Stream& stream = found->second;
  if (event.step == Step::complete) return complete(stream);
  if (event.step == Step::respond) return respond(stream);
  if (event.step == Step::complete_receive) return complete_receive(stream);
  if (event.step == Step::rejoin_requests || event.step == Step::rejoin_responses)
    return join_rotation(stream, event.step == Step::rejoin_responses);
  if (event.step == Step::cut_requests || event.step == Step::cut_responses)
    return stream.rates[event.step == Step::cut_responses ? 1 : 0].cut(time_ns_);
  if (event.step == Step::resume) stream.is_busy = false;
  if (event.step == Step::free_read_slot && stream.busy_read_slots > 0) --stream.busy_read_slots;
  advance(stream);
}

// Fetches overlap each other and the sending, but none begins before a WAIT ahead of it has ended.
double TimedEngine::payload_ready_ns(const Stream& stream, const Job& job) const {
  if (job.wqe.length < large_request_bytes || job.wqe.opcode == MLX5_OPCODE_RDMA_READ)
    return job.ready_ns;
  return std::max(job.ready_ns, stream.last_wait_ns) + profile_.payload_fetch_ns;
}

void TimedEngine::advance(Stream& stream) {
  const ScopeExit recount([&] {
    streams_with_wqes_[stream.host] -=
        static_cast<int>(std::exchange(stream.has_wqes, stream.started < stream.jobs.size()));
    streams_with_wqes_[stream.host] += static_cast<int>(stream.has_wqes);
  });
  while (!stream.is_busy && stream.started < stream.jobs.size()) {
    Job& job = stream.jobs[stream.started];
    const double start_ns = std::max({payload_ready_ns(stream, job), stream.next_wqe_ns, time_ns_});
    // A WAIT that is satisfied stays so, which spares it an event of its own.
    if (start_ns > time_ns_ && job.wqe.opcode != opcode_wait) {
      stream.is_busy = true;
      return schedule(start_ns, Step::resume, stream.qp->number);
    }
    if (!start(stream, job, start_ns)) return;
  }
}

// Returns whether the QP may go on to its next WQE.
bool TimedEngine::start(Stream& stream, Job& job, double start_ns) {
  Qp& qp = *stream.qp;
  const Wqe& wqe = job.wqe;
  set_time(std::llround(time_ns_));
  Outcome outcome = failure(MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
  if (qp.state() == IBV_QPS_ERR) {
    // It is flushed.
  } else if (wqe.malformed || is_control(wqe) || qp.type == IBV_QPT_UD) {
    outcome = execute(qp, wqe);
  } else if (!is_modelled(wqe)) {
    outcome = failure(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  } else if (const auto refusal = check(qp, wqe)) {
    outcome = *refusal;
  } else {
    send(stream, wqe);
    return false;
  }

  if (outcome.kind == Outcome::Kind::blocked && needs_receive(wqe)) {
    if (qp.attributes.rnr_retry == retry_for_ever) {
      stream.is_busy = true;
      schedule(static_cast<double>(qp.progress.retry_ns), Step::resume, qp.number);
      return false;
    }
    outcome = failure(MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR);  // a few retries take no time
  }
  if (outcome.kind == Outcome::Kind::blocked) {
    parked_.insert(qp.number);
    return false;
  }
  qp.progress.was_parked = false;
  if (outcome.kind == Outcome::Kind::failed) qp.attributes.qp_state = IBV_QPS_ERR;
  job.syndrome = outcome.syndrome;
  stream.next_wqe_ns = start_ns + (wqe.opcode == opcode_wait ? profile_.wait_ns : profile_.wqe_ns);
  if (wqe.opcode == opcode_wait) stream.last_wait_ns = stream.next_wqe_ns;
  ++stream.started;
  finish(stream, job, stream.next_wqe_ns);
  return true;
}

// Completions keep their order.
void TimedEngine::finish(Stream& stream, Job& job, double done_ns) {
  job.done_ns = done_ns;
  for (; stream.started > 0 && stream.jobs.front().done_ns != never; --stream.started) {
    Job& oldest = stream.jobs.front();
    stream.last_done_ns = std::max(stream.last_done_ns, oldest.done_ns);
    if (oldest.wqe.signalled || oldest.syndrome != 0) {
      const double jitter_ns = -profile_.mean_jitter_ns * std::log1p(-draw_between(random_, 0, 1));
      stream.last_cqe_ns =
          std::max(stream.last_cqe_ns, stream.last_done_ns + profile_.completion_ns + jitter_ns);
      schedule(stream.last_cqe_ns, Step::complete, stream.qp->number);
      stream.completed.push_back(std::move(oldest));
    }
    stream.jobs.pop_front();
  }
}

void TimedEngine::complete(Stream& stream) {
  if (stream.completed.empty()) return;  // the QP has been reset
  const Job& job = stream.completed.front();
  stream.qp->send_cq->last_length = is_control(job.wqe) ? large_request_bytes : job.wqe.length;
  report_send(*stream.qp, job.wqe, job.position, job.syndrome);
  stream.completed.pop_front();
  for (const std::uint32_t number : std::exchange(parked_, {}))
    schedule(time_ns_, Step::look, number);
  on_cqe(*stream.qp->context);
}

}  // namespace perf_shim::nic
