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
  link(Step::serve_outbound, qp.link).rotation.push_back(&stream);
  serve_soon(Step::serve_outbound, qp.link, time_ns_);
}

void TimedEngine::serve_soon(Step side, std::uint32_t link_number, double time_ns) {
  if (!std::exchange(link(side, link_number).is_due, true)) schedule(time_ns, side, link_number);
}

void TimedEngine::serve(Step side, std::uint32_t link_number) {
  Link& path = link(side, link_number);
  const bool outbound = side == Step::serve_outbound;
  const double bytes_per_ns = profile_.link_gbps / 8;
  while (!path.rotation.empty()) {
    Stream& stream = *path.rotation.front();
    const Wqe& wqe = outbound ? stream.jobs[stream.started].wqe : stream.reads.front()->wqe;
    const std::uint64_t done_bytes = outbound ? stream.sent_bytes : stream.read_bytes;
    const bool is_request = outbound && wqe.opcode == MLX5_OPCODE_RDMA_READ;
    const std::uint64_t payload_bytes =
        is_request ? 0 : std::min(wqe.length - done_bytes, mtu_bytes_of(*stream.qp));
    const std::uint64_t header_bytes =
        profile_.packet_overhead_bytes +
        (outbound ? extra_header_bytes(wqe, done_bytes, payload_bytes) : 0);

    const double sent_ns = std::max(path.wire_free_ns, time_ns_) +
                           static_cast<double>(payload_bytes + header_bytes) / bytes_per_ns;
    const double room_ns = sent_ns - profile_.transmit_queue_bytes / bytes_per_ns;
    if (room_ns > time_ns_ + 0.001) return serve_soon(side, link_number, room_ns);

    path.wire_free_ns = sent_ns;
    path.rotation.pop_front();
    if (payload_bytes == mtu_bytes_of(*stream.qp)) {
      path.extra_turns = std::min(path.extra_turns + profile_.extra_small_turns, 2.0);
    }
    on_packet(*stream.qp->context, sent_ns, payload_bytes);
    outbound ? send_packet(stream, payload_bytes, sent_ns)
             : receive_packet(stream, payload_bytes, sent_ns);
  }
}

void TimedEngine::send_packet(Stream& stream, std::uint64_t payload_bytes, double sent_ns) {
  Link& path = link(Step::serve_outbound, stream.qp->link);
  Job& job = stream.jobs[stream.started];
  const bool reads = job.wqe.opcode == MLX5_OPCODE_RDMA_READ;
  if (stream.sent_bytes == 0) {
    stream.next_wqe_ns = time_ns_ + (reads ? profile_.read_wqe_ns : profile_.wqe_ns) +
                         profile_.contention_ns * (streams_with_wqes_ - 1);
  }
  stream.sent_bytes += payload_bytes;
  if (!reads && stream.sent_bytes < job.wqe.length) return path.rotation.push_back(&stream);

  const bool was_short = job.wqe.length < mtu_bytes_of(*stream.qp) / 16;
  stream.sent_bytes = 0;
  ++stream.started;
  if (reads) {
    ++stream.busy_read_slots;
    stream.reads.push_back(&job);
    const double fetch_ns = job.wqe.length < large_request_bytes ? 0 : profile_.payload_fetch_ns;
    schedule(sent_ns + round_trip_ns(stream) / 2 + fetch_ns, Step::respond, stream.qp->number);
  } else {
    if (needs_receive(job.wqe)) {
      stream.arriving.push_back(job.wqe);
      schedule(sent_ns + round_trip_ns(stream) / 2 + profile_.completion_ns, Step::complete_receive,
               stream.qp->number);
    }
    finish(stream, job, acknowledge(stream, job.wqe, sent_ns));
  }

  // Measured NICs fit a little more than one short packet into a busy round.
  const bool gets_extra_turn = was_short && path.extra_turns >= 1 && !path.rotation.empty();
  if (gets_extra_turn) stream.next_wqe_ns = time_ns_;
  stream.is_busy = false;
  advance(stream);
  if (gets_extra_turn && path.rotation.back() == &stream) {
    path.extra_turns -= 1;
    path.rotation.pop_back();
    path.rotation.push_front(&stream);
  }
}

// Returns when the ACK arrives. A large request starts the timer, or shares the one that is
// running.
double TimedEngine::acknowledge(Stream& stream, const Wqe& wqe, double sent_ns) const {
  const double prompt_ns = sent_ns + round_trip_ns(stream);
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
  link(Step::serve_inbound, stream.qp->link).rotation.push_back(&stream);
  serve_soon(Step::serve_inbound, stream.qp->link, time_ns_);
}

void TimedEngine::receive_packet(Stream& stream, std::uint64_t payload_bytes, double sent_ns) {
  Job& job = *stream.reads.front();
  stream.read_bytes += payload_bytes;
  if (stream.read_bytes == job.wqe.length) {
    stream.read_bytes = 0;
    stream.reads.pop_front();
    --stream.reads_at_responder;
    const double arrival_ns = sent_ns + round_trip_ns(stream) / 2;
    finish(stream, job, arrival_ns);
    schedule(arrival_ns, Step::free_read_slot, stream.qp->number);
  }
  if (stream.reads_at_responder > 0)
    link(Step::serve_inbound, stream.qp->link).rotation.push_back(&stream);
}

}  // namespace perf_shim::nic
