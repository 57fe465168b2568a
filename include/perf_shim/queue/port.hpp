#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "perf_shim/base/lock.hpp"
#include "perf_shim/queue/pulled_queue.hpp"
#include "perf_shim/schedule/scheduler.hpp"

namespace perf_shim {

// How a completion was found: by a busy loop, after a pause, or together with the one before.
enum class Look : std::uint8_t { prompt, late, same };

// All of a process's QPs on one physical port, and a scheduler for each link and direction.
// Whichever thread brings news (a deferred request, a completion, a directive) also posts the work
// that the news makes possible. A passing QP never comes here.
//
// Locks are taken in this order: channel, CQ, port, send queue.
class Port : Pinned {
 public:
  struct Report {
    PerDirection<Traffic> traffic;
    PerDirection<Traffic> unmanaged;  // part of the traffic
    PerDirection<Traffic> sensitive;  // the part from QPs that are not bulk, if each is classed
    PerDirection<Scheduler::Report> schedulers;
    Counters counters;
    Delays own_delays;           // of a few short requests that passed
    std::size_t active_qps = 0;  // managed ones
  };

  explicit Port(Backstop& backstop, bool classes_each_qp = false, std::uint32_t links = 1);

  PassingLimits& limits() { return limits_; }

  // `peer` is the same for all QPs to one destination. On a bond, QPs get the links in the order
  // of their `serial`. Throws std::bad_alloc.
  void attach(CountedQp& qp, const PeerId& peer, std::uint32_t serial = 0);
  void detach(CountedQp& qp);

  // The QP's backlog has changed, by a post or a change of state.
  void attend(QueuePair& qp);
  // Or by completions. Nothing is posted while the caller has more to tell.
  void attend(QueuePair& qp, const Timing& timing, Look look_kind, bool has_more_news = false);

  // The same for a queue whose Puller is attached. The last returns what it may post now.
  void attach(PulledQueue& queue, const PeerId& peer, std::uint32_t serial);
  void detach(PulledQueue& queue);
  PulledQueue::Leave attend(PulledQueue& queue, const PulledQueue::News& news, Look look_kind);

  // So many more QPs are connected whose traffic we cannot even count, or so many fewer.
  void count_unpaced_qps(int more) {
    unpaced_qps_ += more;
    backstop_.request(backstop_.review_wanted);
  }
  [[nodiscard]] std::uint32_t unpaced_qps() const {
    return static_cast<std::uint32_t>(unpaced_qps_);
  }

  // Before a memory region goes.
  void release_backlogs_using(std::uint32_t lkey);

  // For the progress thread.
  [[nodiscard]] bool has_pending_work() const { return pending_qps_ > 0; }
  void list_watched_cqs(std::vector<CompletionQueue*>& cqs);
  // Needs the supervisor's mutex. `move` gives a QP another path, and is called under no other
  // lock.
  void move_paths(const std::function<void(ibv_qp*)>& move);
  struct NextSweep {
    std::int64_t interval_ns;
    bool is_timer;  // else only if the application is not polling
  };
  NextSweep sweep();
  void steer(const PerDirection<Directive>& directives, bool is_idle);
  Report report();  // of the time since the last one
  Scheduler::Sizes sizes(Direction direction);

 private:
  struct CqUse {
    CompletionQueue* cq = nullptr;
    std::size_t attached_qps = 0;
    std::size_t scheduled_qps = 0;
    SetIndex index;
  };

  void join_schedulers(PerDirection<Flow>& flows, void* owner, const PeerId& peer,
                       std::uint32_t serial);
  static void leave_schedulers(PerDirection<Flow>& flows);
  void observe(Flow& flow, const Timing& timing, Look look_kind, std::int64_t now_ns);
  void for_each_scheduled(auto use);
  void update(QueuePair& qp, const SendQueue::Status& status, std::int64_t now_ns);
  void note_standing(QueuePair& qp, const SendQueue::Status& status);
  void dispatch(std::int64_t now_ns);
  void serve(Scheduler& scheduler, const Scheduler::Turn& turn, std::int64_t now_ns);
  void harvest(CountedQp& qp, Report& report, std::int64_t now_ns);
  void plan_sample(std::uint64_t requests, std::int64_t now_ns);

  // port_pulled.cpp
  void update(PulledQueue& queue, std::int64_t now_ns);
  void serve_pulled(Scheduler& scheduler, const Scheduler::Turn& turn, std::int64_t now_ns);
  static bool is_neglected(Puller& puller, std::int64_t now_ns);

  PassingLimits limits_;
  Lock lock_;
  Backstop& backstop_;
  const bool classes_each_qp_;
  PerDirection<RateCap> caps_;
  std::vector<std::unique_ptr<Scheduler>> schedulers_;  // by link, then by direction
  IndexedSet<CountedQp, &CountedQp::port_index> qps_;
  IndexedSet<QueuePair, &QueuePair::tended_index> tended_qps_;
  std::unordered_map<CompletionQueue*, CqUse> cqs_;
  IndexedSet<CqUse, &CqUse::index> watched_cqs_;  // have scheduled QPs
  std::atomic<std::size_t> pending_qps_{0};
  std::atomic<int> unpaced_qps_{0};
  Report departed_;
  std::int64_t last_look_ns_ = 0;
  std::int64_t unwatched_ns_ = 0;  // before that look
  int looks_in_poll_ = 0;
  std::int64_t last_report_ns_ = 0;
  std::int64_t unsampled_since_ns_ = 0;
  std::uint64_t unsampled_requests_ = 0;
  std::int64_t next_asking_ns_ = 0;
  bool has_asked_for_review_ = false;
  bool had_sensitive_qps_ = false;
  bool follows_paths_ = false;
  Batch batch_;
};

// The same calls, if the QP has a port.
inline void attend(QueuePair& qp) {
  if (Port* port = qp.port) port->attend(qp);
}
inline void detach(CountedQp& qp) {
  if (Port* port = qp.port) port->detach(qp);
}

}  // namespace perf_shim
