#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <queue>
#include <random>
#include <vector>

namespace perf_shim::nic {

// Each rack has one switch. With several racks, each has one uplink to each of the spine switches.
struct Topology {
  std::vector<std::uint32_t> racks;  // of each host, from zero; empty: there is no fabric
  std::uint32_t uplinks = 1;
};

// A lossless RoCE fabric: switches with a shared buffer, PFC and ECN. Its parameters are published
// ones, named in docs/fabric.md, and it is not calibrated. All links have one speed.
class Fabric {
 public:
  enum class Kind : std::uint8_t { request, response, acknowledgement };
  struct Packet {
    Kind kind;
    std::uint32_t stream;
    void* ended_job;  // null unless it is the last of its message
    std::uint32_t source;
    std::uint32_t destination;
    std::uint16_t source_port;
    std::uint32_t payload_bytes;
    std::uint32_t wire_bytes;
    bool is_marked = false;
    std::uint32_t came_by = 0;  // the link into the switch that holds it
  };

  Fabric(const Topology& topology, double link_bytes_per_ns, double host_link_ns,
         std::uint64_t seed);

  std::function<void(const Packet&)> on_arrival;
  std::function<void(std::uint32_t host)> on_room;  // in its NIC's FIFO
  std::function<void()> on_pause;

  [[nodiscard]] std::uint64_t queued_bytes(std::uint32_t host) const {
    return links_[host].queued_bytes;
  }
  void send(const Packet& packet, double now_ns) { enqueue(packet.source, packet, now_ns); }
  // Ahead of its host's FIFO, as a NIC sends acknowledgements.
  void send_at_once(const Packet& packet, double now_ns);

  [[nodiscard]] double next_event_ns() const;
  void run_next_event();

 private:
  static constexpr std::uint32_t none = ~0U;

  // One direction of a cable, with the queue in front of it.
  struct Link {
    std::uint32_t from_switch;  // none: a host
    std::uint32_t to_switch;
    double delay_ns;
    std::deque<Packet> queue;
    std::deque<Packet> in_flight;
    std::uint64_t queued_bytes = 0;
    std::uint64_t buffered_bytes = 0;  // that came by it, in the next switch
    bool is_sending = false;
    bool is_paused = false;
    bool is_told_to_pause = false;
  };
  enum class Step : std::uint8_t { sent, arrive, pause, resume };
  struct Event {
    double time_ns;
    std::uint64_t order;
    Step step;
    std::uint32_t link;

    bool operator<(const Event& other) const {
      return std::tie(other.time_ns, other.order) < std::tie(time_ns, order);
    }
  };

  void schedule(double time_ns, Step step, std::uint32_t link) {
    events_.push({time_ns, scheduled_events_++, step, link});
  }
  [[nodiscard]] std::uint32_t next_link(std::uint32_t at_switch, const Packet& packet) const;
  void enqueue(std::uint32_t index, const Packet& packet, double now_ns);
  void start(std::uint32_t index, double now_ns);
  void end(std::uint32_t index, double now_ns);
  void arrive(std::uint32_t index, double now_ns);
  void control_flow(std::uint32_t index, double now_ns);

  const Topology topology_;
  const std::uint32_t racks_;
  const double bytes_per_ns_;
  const std::uint64_t seed_;
  std::mt19937_64 random_;
  std::vector<Link> links_;  // from each host, to each host, to the spines, from the spines
  std::vector<std::uint64_t> used_bytes_;  // of each switch: the racks', then the spines
  std::priority_queue<Event> events_;
  std::uint64_t scheduled_events_ = 0;
};

}  // namespace perf_shim::nic
