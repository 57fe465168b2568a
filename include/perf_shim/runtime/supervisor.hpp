#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "perf_shim/backend/selector.hpp"
#include "perf_shim/queue/completion_queue.hpp"
#include "perf_shim/queue/event_route.hpp"
#include "perf_shim/runtime/coordinator.hpp"
#include "perf_shim/runtime/tally.hpp"

namespace perf_shim {

// The progress thread and the ports that it looks after. It is the backstop for applications that
// sleep or spin on memory, and it runs the coordinators. Lives while a device is open.
class Supervisor : Pinned {
 public:
  // Starts no thread and touches no file yet. Throws.
  Supervisor(const Settings& settings, const Tenant& tenant, DecisionLog& log, Tally& tally,
             BackendSelector& selector);
  ~Supervisor();

  Backstop& backstop() { return backstop_; }

  // The thread touches CQs, channels and back ends only under this mutex, so whoever holds it may
  // take them away. It never holds it over the board.
  std::mutex& mutex() { return mutex_; }

  // All need the mutex, and all but the last throw.
  void start();
  Port& port(const PortName& name);
  const EventRoute::Commons& channel_commons();
  void add(Backend* backend);
  void remove(Backend* backend) { backends_.erase(backend); }

  // At exit. The thread does the work: the caller may be a signal handler that holds our locks.
  void retire_ports();

 private:
  enum class Phase : std::uint8_t { running, retiring, retired, stopping };

  void run();
  std::int64_t work();
  bool wait(std::int64_t until_ns, std::int64_t longest_ns = 1_s);
  bool rest();
  std::int64_t move_data(bool has_events);
  std::int64_t sweep(bool is_woken_by_events);
  Reaped reap(Port& port, bool is_spinning);
  void spin();
  std::int64_t review(bool is_wanted, bool board_changed);
  void prepare_backends();
  void name_backends();
  Board& board();
  void retire_ports_now();

  const Settings& settings_;
  const Tenant& tenant_;
  DecisionLog& log_;
  Tally& tally_;
  BackendSelector& selector_;
  Backstop backstop_;

  std::mutex mutex_;
  std::optional<EventRoute::Commons> channel_commons_;
  std::map<std::string, Coordinator> coordinators_by_key_;
  std::set<Backend*> backends_;
  std::atomic<Phase> phase_{Phase::running};
  std::atomic<bool> started_{false};
  std::thread thread_;

  // The thread's own.
  std::vector<Coordinator*> coordinators_;
  std::optional<Board> board_;
  std::vector<CompletionQueue*> cqs_to_reap_;
  std::int64_t last_pending_ns_ = 0;
  bool lingers_ = true;
  std::int64_t rest_ns_ = 0;
  std::int64_t deaf_until_ns_ = 0;
  bool wants_to_spin_ = false;
  bool may_have_wishes_ = false;  // of the back ends
  pollfd bell_{-1, POLLIN, 0};
  pollfd channels_{-1, POLLIN, 0};
  pollfd board_changes_{-1, POLLIN, 0};
};

}  // namespace perf_shim
