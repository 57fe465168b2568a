#pragma once

#include <cstdint>
#include <map>

#include "perf_shim/queue/queue_pair.hpp"
#include "perf_shim/schedule/rate_cap.hpp"

namespace perf_shim {

// One direction of one port: a window, and the flows that share it. Under the port's lock.
//
// While there is room for everyone, a flow keeps the most that it ever had in flight as a lease,
// and posts within that on its own. When room runs out, or tenants compete, the lane is "engaged":
// leases shrink to what is in flight, and every large request waits for a grant.
class Lane : Pinned {
 public:
  struct Report {
    Directive directive;
    std::uint64_t window_bytes = 0;
    std::uint64_t piece_bytes = 0;
    std::int64_t delay_ns = 0;
    std::int64_t base_delay_ns = 0;
    bool sees_foreign_queue = false;
    Backend* cruising_backend = nullptr;  // of the last QP served, during a cruise
    bool was_hungry = false;
    bool was_capped = false;
    std::int64_t waited_ns = 0;  // with work in the backlog
    std::size_t running_qps = 0;
    std::size_t paused_qps = 0;
  };

  Lane(Direction direction, DirectLane& direct, Counters& counters)
      : direction_(direction), direct_(direct), counters_(counters) {}

  void add(Flow& flow, std::uint64_t peer);
  void remove(Flow& flow);
  void update(Flow& flow, const SendQueue::Status& status, std::int64_t now_ns);
  void observe(Flow& flow, const SendQueue::Timing& timing, std::int64_t now_ns,
               std::int64_t unwatched_ns);

  // Lets one flow post, if any has work and there is room. The caller must update() both QPs.
  struct Served {
    QueuePair* qp = nullptr;
    QueuePair* predecessor = nullptr;  // if it handed over inside the NIC
  };
  Served serve(std::int64_t now_ns);

  // Lets a latency QP post out of turn, on an overdraft that the bulk QPs then make up for.
  // Returns whether it did; then the caller must update() it.
  bool serve_ahead(Flow& flow, std::int64_t now_ns);

  // The caller must then update() every flow that holds a lease.
  [[nodiscard]] bool must_engage() const {
    if (engaged_) return false;
    return schedules_each() || wants_sample_ ||
           (has_work() && (window_.is_draining() || leased_bytes_ >= window_.window_bytes()));
  }
  void engage();
  void disengage_if_roomy();

  // A turn is a lease: a flow that makes no progress loses its part of the window.
  void check_for_stall(Flow& flow, std::int64_t now_ns);
  [[nodiscard]] std::int64_t stall_timeout_ns() const {
    return window_.stall_timeout_ns(leased_bytes_);
  }

  void steer(const Directive& directive);
  [[nodiscard]] Regime regime() const { return window_.directive().regime; }
  [[nodiscard]] bool is_cruising() const { return window_.is_cruising(); }
  [[nodiscard]] bool has_work() const { return activation_.has_work(); }
  // How soon its waiting work may be able to move.
  [[nodiscard]] std::int64_t sweep_interval_ns() const {
    return waits_for_cap_ ? RateCap::quantum_ns : window_.delay_ns() / 4;
  }
  [[nodiscard]] std::uint64_t window_bytes() const { return window_.window_bytes(); }
  Report report(std::int64_t now_ns);

 private:
  [[nodiscard]] bool schedules_each() const { return is_paced(regime()) || cap_.is_set(); }
  const Limits& limits_at(std::int64_t now_ns);
  void set_lease(Flow& flow, std::uint64_t bytes);
  // Returns the bytes that the flow posted.
  std::uint64_t grant(Flow& flow, std::uint64_t room_bytes, const Limits& limits,
                      std::int64_t now_ns);
  [[nodiscard]] bool overlaps_long_turn(const Flow& next, const Limits& limits) const;
  bool hand_over(Flow& from, Flow& to, std::int64_t now_ns) const;
  void count_waiting(std::int64_t now_ns);
  void publish_limits();

  const Direction direction_;
  DirectLane& direct_;
  Counters& counters_;
  Window window_;
  RateCap cap_;
  Limits limits_{};
  std::int64_t limits_ns_ = 0;  // when they were worked out
  Activation<Flow> activation_;
  std::map<std::uint64_t, Baseline> baselines_;  // by peer, so that one probe serves all its QPs
  Flow* last_served_ = nullptr;
  std::uint64_t last_run_bytes_ = 0;  // that it has posted in a row
  std::uint64_t leased_bytes_ = 0;
  std::uint64_t delivered_bytes_ = 0;
  std::uint64_t bytes_ahead_ = 0;  // posted out of turn since the last turn
  std::int64_t waited_ns_ = 0;
  std::int64_t counted_until_ns_ = 0;
  bool engaged_ = false;
  bool wants_sample_ = false;
  bool was_hungry_ = false;
  bool was_capped_ = false;
  bool waits_for_cap_ = false;
};

}  // namespace perf_shim
