#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <queue>
#include <random>

#include "dcqcn.hpp"
#include "engine.hpp"
#include "fabric.hpp"
#include "host_costs.hpp"
#include "profile.hpp"
#include "protocol.hpp"

namespace perf_shim::nic {

// The device with a timing model, driven from event to event. It checks keys but copies no
// payload, and moves no atomics. Times are nanoseconds of virtual time.
//
// An arbiter takes one packet from each ready QP in turn and feeds a FIFO in front of the wire.
// READ data comes back through the same arrangement at the far end. A bond has both twice.
// In a fabric each host has one, for its requests and for the data that others READ from it.
class TimedEngine final : public Engine {
 public:
  static constexpr double never = 1e300;

  TimedEngine(const Profile& profile, std::uint64_t seed, const Topology& topology);

  // Before it makes a QP.
  void place(pid_t process, std::uint32_t host) { hosts_[process] = host; }

  std::function<void(const Context&)> on_cqe;
  std::function<void(const Context&, double time_ns, std::uint64_t payload_bytes)> on_packet;

  std::function<void(double time_ns)> on_pause;  // of PFC

  // Takes what a thread posted and polled while it ran at `time_ns`. Returns when it is done.
  double charge_host_work(Context& context, double time_ns, const HostWork& work);

  [[nodiscard]] double next_event_ns() const {
    return std::min(events_.empty() ? never : events_.top().time_ns,
                    fabric_ ? fabric_->next_event_ns() : never);
  }
  void run_next_event();

  using Engine::remove;
  void remove(Qp& qp) override;
  void prepare_for_command(Context& context) override { read_all_doorbells(context); }

 private:
  struct Job {
    Wqe wqe;
    std::uint16_t position;
    double ready_ns;
    double done_ns = never;
    std::uint8_t syndrome = 0;
  };

  // One QP's WQEs, from their doorbell to their completion.
  struct Stream {
    Qp* qp;
    std::uint32_t host = 0;
    std::uint32_t peer_host = 0;
    std::array<Dcqcn, 2> rates;  // of its requests, and of the answers to its READs
    std::deque<Job> jobs;
    std::size_t started = 0;  // jobs that have left the send queue
    std::uint64_t sent_bytes = 0;
    std::uint64_t next_address = ~0ULL;  // at which its last request ended
    double next_wqe_ns = 0;
    double last_wait_ns = 0;  // when the last WAIT ended
    double ack_due_ns = 0;    // the far end's timer
    bool has_wqes = false;
    bool is_busy = false;  // at the arbiter, or due to be woken
    std::size_t busy_read_slots = 0;
    std::deque<Job*> reads;  // whose data has not all been sent
    std::size_t reads_at_responder = 0;
    std::uint64_t read_bytes = 0;
    std::deque<Wqe> arriving;  // whose receives have yet to complete
    std::deque<Job> completed;
    double last_done_ns = 0;
    double last_cqe_ns = 0;
  };

  struct Turn {
    Stream* stream;
    bool is_response;
  };
  struct Link {
    std::deque<Turn> rotation;
    double wire_free_ns = 0;
    double extra_turns = 0;
    bool is_due = false;
  };

  enum class Step : std::uint8_t {
    look,
    resume,
    complete,
    respond,
    complete_receive,
    free_read_slot,
    rejoin_requests,
    rejoin_responses,
    cut_requests,
    cut_responses,
    serve
  };
  struct Event {
    double time_ns;
    std::uint64_t order;
    Step step;
    std::uint32_t subject;  // a QP's number; for the last step, a link's
    bool operator<(const Event& other) const {
      return std::tie(other.time_ns, other.order) < std::tie(time_ns, order);
    }
  };

  // timed_engine.cpp
  void read_all_doorbells(Context& context) { read_doorbells(context, SIZE_MAX); }
  void enqueue(Qp& qp) override;
  [[nodiscard]] bool rings_between(const Wqe& earlier, const Wqe& later) const;
  [[nodiscard]] HostCosts costs_of(std::uint64_t length, bool is_piece = false) const;
  double scheduling_once(const HostCosts& costs);
  double instructions_for(const Wqe& wqe, const HostCosts& costs);
  void remove_stream(const Qp& qp);
  void schedule(double time_ns, Step step, std::uint32_t subject);
  [[nodiscard]] double payload_ready_ns(const Stream& stream, const Job& job) const;
  void advance(Stream& stream);
  bool start(Stream& stream, Job& job, double start_ns);
  void finish(Stream& stream, Job& job, double done_ns);
  void complete(Stream& stream);

  // timed_link.cpp
  void send(Stream& stream, const Wqe& wqe);
  void join_rotation(Stream& stream, bool is_response);
  void serve(std::uint32_t link_number);
  void serve_soon(std::uint32_t link_number, double time_ns);
  // Each returns the job, if this was its last packet.
  Job* take_packet(Link& link, std::uint64_t payload_bytes);
  Job* send_packet(Link& link, Stream& stream, std::uint64_t payload_bytes);
  static Job* send_response(Link& link, Stream& stream, std::uint64_t payload_bytes);

  void deliver(Stream& stream, const Job& job, double arrival_ns);
  void respond(Stream& stream);
  void end_read(Stream& stream, Job& job, double arrival_ns);
  void complete_receive(Stream& stream);
  double acknowledge(Stream& stream, const Wqe& wqe, double prompt_ns) const;
  [[nodiscard]] double round_trip_ns(const Stream& stream) const;

  // timed_fabric.cpp
  void build_fabric(const Topology& topology, std::uint64_t seed);
  [[nodiscard]] Fabric::Packet packet_of(const Stream& stream, Fabric::Kind kind) const;
  bool serve_into_fabric(Link& link, std::uint64_t payload_bytes, std::uint64_t wire_bytes);
  void take_arrival(const Fabric::Packet& packet);

  const Profile profile_;
  std::mt19937_64 random_;
  double time_ns_ = 0;
  std::uint64_t scheduled_events_ = 0;
  std::priority_queue<Event> events_;
  std::map<std::uint32_t, Stream> streams_;                // by QP number
  std::map<std::uint32_t, std::uint32_t> enabled_counts_;  // by the target's number
  std::set<std::uint32_t> parked_;
  std::vector<int> streams_with_wqes_{0};                 // by host
  std::vector<Link> links_{std::size_t{2} * bond_links};  // each way, or by host
  std::optional<Fabric> fabric_;
  std::map<pid_t, std::uint32_t> hosts_;

  // While charge_host_work() runs.
  std::optional<double> host_ns_;
  std::optional<std::vector<Qp*>> helpers_;  // that have been rung
  bool host_is_scheduling_ = false;
  bool host_has_shim_ = false;
  bool host_has_read_clock_ = false;
};

}  // namespace perf_shim::nic
