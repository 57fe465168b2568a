#pragma once

#include <atomic>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "perf_shim/base/lock.hpp"
#include "perf_shim/queue/lane.hpp"
#include "perf_shim/queue/wakeup.hpp"
#include "perf_shim/schedule/passed_traffic.hpp"

namespace perf_shim {

// All of a process's QPs on one physical port. Whichever thread brings news (a deferred request, a
// completion, a directive) also posts the work that the news makes possible.
//
// Locks are taken in this order: channel, CQ, port, send queue.
class Port : Pinned {
 public:
  struct Report {
    PerDirection<Traffic> traffic;
    PerDirection<Traffic> unmanaged;  // part of the traffic
    PerDirection<Traffic> sensitive;  // the part from QPs that are not bulk, if each is classed
    PerDirection<Lane::Report> lanes;
    Counters counters;
    bool has_active_qps = false;  // managed or not
    std::size_t active_qps = 0;
    Backend* backend_taking_turns = nullptr;  // if several QPs are active
  };

  explicit Port(Wakeup& wakeup, bool classes_each_qp = false);

  [[nodiscard]] const PerDirection<DirectLane>& direct_lanes() const { return direct_; }

  // `peer` is the same for all QPs to one destination. Throws std::bad_alloc.
  void attach(QueuePair& qp, std::uint64_t peer);
  void detach(QueuePair& qp);

  // The QP's send queue has changed, by a post or a change of state.
  void attend(QueuePair& qp);
  // Or by completions. They are late if no polling loop was waiting for them.
  void attend(QueuePair& qp, const SendQueue::Timing& timing, bool is_late);

  // For each request that goes past the scheduler. Takes no lock.
  void note_passed(Direction direction, std::uint64_t bytes) {
    passed_[direction].note(bytes);
    if (is_dormant_.load(std::memory_order_relaxed)) [[unlikely]]
      end_dormancy();
  }

  // Before a memory region goes: work that uses it must not meet a recycled key.
  void release_backlogs_using(std::uint32_t lkey);

  // For the progress thread.
  [[nodiscard]] bool has_pending_work() const { return pending_qps_ > 0; }
  void list_watched_cqs(std::vector<CompletionQueue*>& cqs);
  std::int64_t sweep();  // returns how soon to come back if the application is not polling
  void steer(const PerDirection<Directive>& directives);
  Report report();  // of the time since the last one
  std::uint64_t window_bytes(Direction direction);

  // In the child of a fork: defers nothing more, and leaves the backlog to the parent. No lock.
  void abandon();

 private:
  Lane& lane(Direction direction) { return lanes_[direction]; }
  void end_dormancy();
  void favour(QueuePair& qp, bool is_new, std::int64_t now_ns);
  bool harvest(QueuePair& qp, Report& report, std::int64_t now_ns);
  bool report_passed(Report& report, std::int64_t now_ns);
  void update(QueuePair& qp, std::int64_t now_ns);
  void update_watched(std::int64_t now_ns);
  void dispatch(std::int64_t now_ns);
  bool dispatch_one(Lane& lane, std::int64_t now_ns);

  alignas(64) PerDirection<DirectLane> direct_;  // on a cache line that is rarely written
  std::atomic<bool> is_dormant_{true};
  alignas(64) PerDirection<PassedTraffic> passed_;
  alignas(64) Lock lock_;
  Wakeup& wakeup_;
  const bool classes_each_qp_;
  std::unordered_map<const QueuePair*, Classifier> qp_classes_;  // only if so
  bool had_sensitive_qps_ = false;
  Counters counters_;
  PerDirection<Traffic> departed_traffic_;
  PerDirection<Lane> lanes_;
  std::size_t attached_qps_ = 0;
  std::atomic<std::size_t> pending_qps_{0};
  std::vector<QueuePair*> watched_;  // hold a lease or have work pending
  std::vector<QueuePair*> active_;   // have posted since the last report
  std::int64_t last_look_ns_ = 0;
  std::int64_t last_report_ns_ = 0;
  bool is_abandoned_ = false;
  bool asked_for_review_ = false;
  bool has_cruised_ = false;
};

// Port::attend, if the QP has a port.
inline void attend(QueuePair& qp) {
  if (Port* port = qp.port) port->attend(qp);
}

}  // namespace perf_shim
