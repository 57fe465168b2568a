#include "fabric.hpp"

#include <algorithm>
#include <array>

#include "perf_shim/base/hash.hpp"
#include "random.hpp"

namespace perf_shim::nic {
namespace {

constexpr double uplink_ns = 1000;
constexpr double buffer_bytes = 32e6;
constexpr double reserved_bytes = 4000;          // for each link into a switch
constexpr double part_of_free_buffer = 1.0 / 8;  // that one of them may take
constexpr double resume_below_bytes = 3000;
// 400 KB to 1,600 KB at 100 Gb/s.
constexpr double marks_from_ns = 32'000;
constexpr double marks_all_from_ns = 128'000;
constexpr double most_marked_part = 0.2;

}  // namespace

Fabric::Fabric(const Topology& topology, double link_bytes_per_ns, double host_link_ns,
               std::uint64_t seed)
    : topology_(topology),
      racks_(1 + std::ranges::max(topology.racks)),
      bytes_per_ns_(link_bytes_per_ns),
      seed_(seed),
      random_(seed),
      used_bytes_(racks_ + topology.uplinks) {
  for (const std::uint32_t rack : topology.racks) links_.push_back({none, rack, host_link_ns});
  for (const std::uint32_t rack : topology.racks) links_.push_back({rack, none, host_link_ns});
  for (const bool goes_up : {true, false}) {
    for (std::uint32_t index = 0; index < racks_ * topology.uplinks; ++index) {
      const std::uint32_t rack = index / topology.uplinks;
      const std::uint32_t spine = racks_ + index % topology.uplinks;
      links_.push_back({goes_up ? rack : spine, goes_up ? spine : rack, uplink_ns});
    }
  }
}

std::uint32_t Fabric::next_link(std::uint32_t at_switch, const Packet& packet) const {
  const auto hosts = static_cast<std::uint32_t>(topology_.racks.size());
  const std::uint32_t uplinks = topology_.uplinks;
  const std::uint32_t rack = topology_.racks[packet.destination];
  if (at_switch == rack) return hosts + packet.destination;
  if (at_switch >= racks_) return 2 * hosts + (racks_ + rack) * uplinks + at_switch - racks_;
  const std::array<std::uint64_t, 4> fields{packet.source_port, packet.source, packet.destination,
                                            seed_};
  return 2 * hosts + at_switch * uplinks +
         static_cast<std::uint32_t>((stable_hash(std::as_bytes(std::span(fields))) >> 32U) %
                                    uplinks);
}

void Fabric::send_at_once(const Packet& packet, double now_ns) {
  Link& link = links_[packet.source];
  link.in_flight.push_back(packet);
  schedule(now_ns + link.delay_ns, Step::arrive, packet.source);
}

void Fabric::enqueue(std::uint32_t index, const Packet& packet, double now_ns) {
  links_[index].queue.push_back(packet);
  links_[index].queued_bytes += packet.wire_bytes;
  start(index, now_ns);
}

// A switch cuts through, so it has a packet as soon as the head has come.
void Fabric::start(std::uint32_t index, double now_ns) {
  Link& link = links_[index];
  if (link.is_sending || link.is_paused || link.queue.empty()) return;
  link.is_sending = true;
  Packet& packet = link.in_flight.emplace_back(link.queue.front());
  const double queue_ns = static_cast<double>(link.queued_bytes) / bytes_per_ns_;
  if (link.from_switch != none && queue_ns > marks_from_ns) {
    packet.is_marked |= queue_ns > marks_all_from_ns ||
                        draw_between(random_, marks_from_ns, marks_all_from_ns) - marks_from_ns <
                            most_marked_part * (queue_ns - marks_from_ns);
  }
  const double sent_ns = now_ns + packet.wire_bytes / bytes_per_ns_;
  schedule(sent_ns, Step::sent, index);
  schedule((link.to_switch != none ? now_ns : sent_ns) + link.delay_ns, Step::arrive, index);
}

void Fabric::end(std::uint32_t index, double now_ns) {
  Link& link = links_[index];
  const Packet packet = link.queue.front();
  link.queue.pop_front();
  link.queued_bytes -= packet.wire_bytes;
  link.is_sending = false;
  start(index, now_ns);
  if (link.from_switch == none) return on_room(index);
  used_bytes_[link.from_switch] -= packet.wire_bytes;
  links_[packet.came_by].buffered_bytes -= packet.wire_bytes;
  control_flow(packet.came_by, now_ns);
}

void Fabric::arrive(std::uint32_t index, double now_ns) {
  Link& link = links_[index];
  Packet packet = link.in_flight.front();
  link.in_flight.pop_front();
  if (link.to_switch == none) return on_arrival(packet);
  packet.came_by = index;
  used_bytes_[link.to_switch] += packet.wire_bytes;
  link.buffered_bytes += packet.wire_bytes;
  control_flow(index, now_ns);
  enqueue(next_link(link.to_switch, packet), packet, now_ns);
}

// What is on its way when a pause is sent lands in headroom, which is not modelled.
void Fabric::control_flow(std::uint32_t index, double now_ns) {
  Link& link = links_[index];
  const double free_bytes =
      std::max(buffer_bytes - static_cast<double>(used_bytes_[link.to_switch]), 0.0);
  const double most_bytes = reserved_bytes + part_of_free_buffer * free_bytes -
                            (link.is_told_to_pause ? resume_below_bytes : 0);
  const bool pauses = static_cast<double>(link.buffered_bytes) > most_bytes;
  if (std::exchange(link.is_told_to_pause, pauses) == pauses) return;
  schedule(now_ns + link.delay_ns, pauses ? Step::pause : Step::resume, index);
  if (pauses) on_pause();
}

double Fabric::next_event_ns() const {
  return events_.empty() ? std::numeric_limits<double>::infinity() : events_.top().time_ns;
}

void Fabric::run_next_event() {
  const Event event = events_.top();
  events_.pop();
  if (event.step == Step::sent) return end(event.link, event.time_ns);
  if (event.step == Step::arrive) return arrive(event.link, event.time_ns);
  links_[event.link].is_paused = event.step == Step::pause;
  start(event.link, event.time_ns);
}

}  // namespace perf_shim::nic
