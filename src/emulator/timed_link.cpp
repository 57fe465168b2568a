// The arbiters, the FIFOs and the wires.
#include "timed_engine.hpp"

namespace perf_shim::nic {
namespace {

constexpr std::uint64_t remote_address_header_bytes = 16;
constexpr std::uint64_t immediate_header_bytes = 4;

std::uint64_t mtu_bytes_of(const Qp& qp) { return std::uint64_t{128} << qp.attributes.path_mtu; }

// Of the request's packet that carries these bytes.
std::uint64_t extra_header_bytes(const Wqe& wqe, std::uint64_t done_bytes,
                                 std::uint64_t payload_bytes) {
  const bool has_address = done_bytes == 0 && !is_send(wqe);
  const bool has_immediate = done_bytes + payload_bytes == wqe.length && needs_receive(wqe) &&
                             wqe.opcode != MLX5_OPCODE_SEND;
  return (has_address ? remote_address_header_bytes : 0) +
         (has_immediate ? immediate_header_bytes : 0);
}

}  // namespace

double TimedEngine::round_trip_ns(const Stream& stream) const {
  const double idle_ns =
      profile_.doorbell_ns + profile_.network_ns + profile_.completion_ns + profile_.mean_jitter_ns;
  return profile_.network_ns + idle_ns * (stream.qp->distance - 1);
}

// Takes the QP to the arbiter, unless the WQE must wait for earlier READs.
void TimedEngine::send(Stream& stream, const Wqe& wqe) {
  const Qp& qp = *stream.qp;
  const std::size_t most_reads =
      wqe.fenced ? 1 : std::max<std::size_t>(qp.attributes.max_rd_atomic, 1);
  if ((wqe.opcode == MLX5_OPCODE_RDMA_READ || wqe.fenced) && stream.busy_read_slots >= most_reads)
    return;
  if (needs_receive(wqe)) {
    ++responder_of(qp)->progress.claimed_receives;
    take_shared_receive(*responder_of(qp));
    if (responder_of(qp)->shared_queue != nullptr) copy_message(qp, wqe);
  }
  stream.is_busy = true;
  join_rotation(stream, false);
}

void TimedEngine::join_rotation(Stream& stream, bool is_response) {
  const std::uint32_t host = is_response ? stream.peer_host : stream.host;
  const std::uint32_t number = fabric_ ? host : 2 * stream.qp->link + (is_response ? 1 : 0);
  links_[number].rotation.push_back({&stream, is_response});
  serve_soon(number, time_ns_);
}

void TimedEngine::serve_soon(std::uint32_t link_number, double time_ns) {
  if (!std::exchange(links_[link_number].is_due, true)) schedule(time_ns, Step::serve, link_number);
}

void TimedEngine::serve(std::uint32_t link_number) {
  Link& link = links_[link_number];
  const double bytes_per_ns = profile_.link_gbps / 8;
  while (!link.rotation.empty()) {
    Stream& stream = *link.rotation.front().stream;
    const bool is_response = link.rotation.front().is_response;
    const Wqe& wqe = is_response ? stream.reads.front()->wqe : stream.jobs[stream.started].wqe;
    const std::uint64_t done_bytes = is_response ? stream.read_bytes : stream.sent_bytes;
    const bool asks_for_data = !is_response && wqe.opcode == MLX5_OPCODE_RDMA_READ;
    const std::uint64_t payload_bytes =
        asks_for_data ? 0 : std::min(wqe.length - done_bytes, mtu_bytes_of(*stream.qp));
    const std::uint64_t wire_bytes =
        payload_bytes + profile_.packet_overhead_bytes +
        (is_response ? 0 : extra_header_bytes(wqe, done_bytes, payload_bytes));
    if (fabric_) {
      if (serve_into_fabric(link, payload_bytes, wire_bytes)) continue;
      return;
    }

    // Nothing can pause this wire, so all of a packet's times are known at once.
    const double sent_ns =
        std::max(link.wire_free_ns, time_ns_) + static_cast<double>(wire_bytes) / bytes_per_ns;
    const double room_ns = sent_ns - profile_.transmit_queue_bytes / bytes_per_ns;
    if (room_ns > time_ns_ + 0.001) return serve_soon(link_number, room_ns);
    link.wire_free_ns = sent_ns;
    on_packet(*stream.qp->context, sent_ns, payload_bytes);
    Job* job = take_packet(link, payload_bytes);
    if (job == nullptr) continue;
    const double arrival_ns = sent_ns + round_trip_ns(stream) / 2;
    if (is_response) {
      end_read(stream, *job, arrival_ns);
      continue;
    }
    deliver(stream, *job, arrival_ns);
    if (!asks_for_data)
      finish(stream, *job, acknowledge(stream, job->wqe, sent_ns + round_trip_ns(stream)));
  }
}

TimedEngine::Job* TimedEngine::take_packet(Link& link, std::uint64_t payload_bytes) {
  const auto [stream, is_response] = link.rotation.front();
  link.rotation.pop_front();
  if (payload_bytes == mtu_bytes_of(*stream->qp))
    link.extra_turns = std::min(link.extra_turns + profile_.extra_small_turns, 2.0);
  return is_response ? send_response(link, *stream, payload_bytes)
                     : send_packet(link, *stream, payload_bytes);
}

TimedEngine::Job* TimedEngine::send_packet(Link& link, Stream& stream,
                                           std::uint64_t payload_bytes) {
  Job& job = stream.jobs[stream.started];
  const bool reads = job.wqe.opcode == MLX5_OPCODE_RDMA_READ;
  if (stream.sent_bytes == 0) {
    stream.next_wqe_ns = time_ns_ + (reads ? profile_.read_wqe_ns : profile_.wqe_ns) +
                         profile_.contention_ns * (streams_with_wqes_[stream.host] - 1);
  }
  stream.sent_bytes += payload_bytes;
  if (!reads && stream.sent_bytes < job.wqe.length) {
    link.rotation.push_back({&stream, false});
    return nullptr;
  }
  stream.sent_bytes = 0;
  ++stream.started;
  if (reads) {
    ++stream.busy_read_slots;
    stream.reads.push_back(&job);
  }

  // Measured NICs fit a little more than one short packet into a busy round.
  const bool gets_extra_turn = job.wqe.length < mtu_bytes_of(*stream.qp) / 16 &&
                               link.extra_turns >= 1 && !link.rotation.empty();
  if (gets_extra_turn) stream.next_wqe_ns = time_ns_;
  stream.is_busy = false;
  advance(stream);
  if (gets_extra_turn && link.rotation.back().stream == &stream) {
    link.extra_turns -= 1;
    link.rotation.push_front(link.rotation.back());
    link.rotation.pop_back();
  }
  return &job;
}

// The last packet of a request reaches the far end.
void TimedEngine::deliver(Stream& stream, const Job& job, double arrival_ns) {
  if (job.wqe.opcode == MLX5_OPCODE_RDMA_READ) {
    schedule(arrival_ns + (job.wqe.length < large_request_bytes ? 0 : profile_.payload_fetch_ns),
             Step::respond, stream.qp->number);
  } else if (needs_receive(job.wqe)) {
    stream.arriving.push_back(job.wqe);
    schedule(arrival_ns + profile_.completion_ns, Step::complete_receive, stream.qp->number);
  }
}

// Returns when the ACK arrives. A large request starts the timer, or shares the one that is
// running.
double TimedEngine::acknowledge(Stream& stream, const Wqe& wqe, double prompt_ns) const {
  if (wqe.length < large_request_bytes) return prompt_ns;
  if (stream.ack_due_ns < prompt_ns) stream.ack_due_ns = prompt_ns + profile_.ack_delay_ns;
  return stream.ack_due_ns;
}

// Either end may have been reset since the message left.
void TimedEngine::complete_receive(Stream& stream) {
  if (stream.arriving.empty()) return;
  Qp* responder = responder_of(*stream.qp);
  if (responder != nullptr && responder->progress.claimed_receives > 0) {
    --responder->progress.claimed_receives;
    notify_receiver(*stream.qp, *responder, stream.arriving.front());
    on_cqe(*responder->context);
  }
  stream.arriving.pop_front();
}

// A READ request has reached the far end.
void TimedEngine::respond(Stream& stream) {
  if (stream.reads_at_responder == stream.reads.size() || stream.reads_at_responder++ > 0) return;
  join_rotation(stream, true);
}

TimedEngine::Job* TimedEngine::send_response(Link& link, Stream& stream,
                                             std::uint64_t payload_bytes) {
  Job* job = stream.reads.front();
  stream.read_bytes += payload_bytes;
  const bool is_last = stream.read_bytes == job->wqe.length;
  if (is_last) {
    stream.read_bytes = 0;
    stream.reads.pop_front();
    --stream.reads_at_responder;
  }
  if (stream.reads_at_responder > 0) link.rotation.push_back({&stream, true});
  return is_last ? job : nullptr;
}

void TimedEngine::end_read(Stream& stream, Job& job, double arrival_ns) {
  finish(stream, job, arrival_ns);
  schedule(arrival_ns, Step::free_read_slot, stream.qp->number);
}

}  // namespace perf_shim::nic
