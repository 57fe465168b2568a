#pragma once

#include <cstdint>
#include <map>

#include "perf_shim/queue/queue_pair.hpp"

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
    bool was_hungry = false;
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

  // The caller must then update() every flow that holds a lease.
  [[nodiscard]] bool must_engage() const {
    if (engaged_) return false;
    return is_paced(regime()) || wants_sample_ ||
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
  [[nodiscard]] bool has_work() const { return activation_.has_work(); }
  [[nodiscard]] std::int64_t delay_ns() const { return window_.delay_ns(); }
  [[nodiscard]] std::uint64_t window_bytes() const { return window_.window_bytes(); }
  Report report();

 private:
  void set_lease(Flow& flow, std::uint64_t bytes);
  bool hand_over(Flow& from, Flow& to, std::int64_t now_ns) const;
  void publish_limits();

  const Direction direction_;
  DirectLane& direct_;
  Counters& counters_;
  Window window_;
  Limits limits_{};
  std::int64_t limits_ns_ = 0;  // when they were worked out
  Activation<Flow> activation_;
  std::map<std::uint64_t, Baseline> baselines_;  // by peer, so that one probe serves all its QPs
  Flow* last_served_ = nullptr;
  std::uint64_t leased_bytes_ = 0;
  std::uint64_t delivered_bytes_ = 0;
  bool engaged_ = false;
  bool wants_sample_ = false;
  bool was_hungry_ = false;
};

}  // namespace perf_shim
