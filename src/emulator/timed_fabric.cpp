// The NICs' side of the fabric.
#include "distance.hpp"
#include "timed_engine.hpp"

namespace perf_shim::nic {

void TimedEngine::build_fabric(const Topology& topology, std::uint64_t seed) {
  // Without one, a packet and its ACK cross two cables each in that time.
  fabric_.emplace(topology, profile_.link_gbps / 8, profile_.network_ns / 4, ~seed);
  links_.resize(topology.racks.size());
  streams_with_wqes_.resize(topology.racks.size());
  fabric_->on_arrival = [this](const Fabric::Packet& packet) { take_arrival(packet); };
  fabric_->on_room = [this](std::uint32_t host) {
    if (!links_[host].rotation.empty()) serve(host);
  };
  fabric_->on_pause = [this] { on_pause(time_ns_); };
}

Fabric::Packet TimedEngine::packet_of(const Stream& stream, Fabric::Kind kind) const {
  const bool is_request = kind == Fabric::Kind::request;
  const Qp* sender = is_request ? stream.qp : find_qp(stream.qp->attributes.dest_qp_num);
  return {.kind = kind,
          .stream = stream.qp->number,
          .source = is_request ? stream.host : stream.peer_host,
          .destination = is_request ? stream.peer_host : stream.host,
          .source_port = sender != nullptr ? sender->source_port : std::uint16_t{0},
          .wire_bytes = profile_.packet_overhead_bytes};
}

// Returns false if the FIFO is full. A QP that must keep to a lower rate leaves the rotation.
bool TimedEngine::serve_into_fabric(Link& link, std::uint64_t payload_bytes,
                                    std::uint64_t wire_bytes) {
  const auto [stream, is_response] = link.rotation.front();
  Dcqcn& rate = stream->rates[is_response ? 1 : 0];
  if (rate.next_packet_ns() > time_ns_) {
    link.rotation.pop_front();
    schedule(rate.next_packet_ns(), is_response ? Step::rejoin_responses : Step::rejoin_requests,
             stream->qp->number);
    return true;
  }
  Fabric::Packet packet =
      packet_of(*stream, is_response ? Fabric::Kind::response : Fabric::Kind::request);
  if (fabric_.value().queued_bytes(packet.source) + wire_bytes > profile_.transmit_queue_bytes)
    return false;
  rate.note_packet(static_cast<double>(wire_bytes) * 8 / profile_.link_gbps, time_ns_);
  packet.payload_bytes = static_cast<std::uint32_t>(payload_bytes);
  packet.wire_bytes = static_cast<std::uint32_t>(wire_bytes);
  packet.ended_job = take_packet(link, payload_bytes);
  fabric_.value().send(packet, time_ns_);
  return true;
}

void TimedEngine::take_arrival(const Fabric::Packet& packet) {
  const auto found = streams_.find(packet.stream);
  if (found == streams_.end()) return;
  Stream& stream = found->second;
  const bool is_response = packet.kind == Fabric::Kind::response;
  on_packet(*stream.qp->context, time_ns_, packet.payload_bytes);
  // Notifications have a priority of their own, and so meet no queue.
  if (packet.is_marked && packet.kind != Fabric::Kind::acknowledgement &&
      stream.rates[is_response ? 1 : 0].notifies(time_ns_))
    schedule(time_ns_ + profile_.network_ns / 2,
             is_response ? Step::cut_responses : Step::cut_requests, packet.stream);

  auto* job = static_cast<Job*>(packet.ended_job);
  if (job == nullptr) return;
  if (is_response) return end_read(stream, *job, time_ns_);
  if (packet.kind == Fabric::Kind::acknowledgement)
    return finish(stream, *job, acknowledge(stream, job->wqe, time_ns_));
  deliver(stream, *job, time_ns_);
  if (job->wqe.opcode == MLX5_OPCODE_RDMA_READ) return;
  Fabric::Packet answer = packet_of(stream, Fabric::Kind::acknowledgement);
  answer.ended_job = job;
  fabric_.value().send_at_once(answer, time_ns_);
}

}  // namespace perf_shim::nic
