#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "perf_shim/runtime/coordinator.hpp"
#include "perf_shim/runtime/tally.hpp"

namespace perf_shim {

// The progress thread and the ports that it looks after. It is the backstop for applications that
// sleep or spin on memory, and it runs the coordinators. Lives while a device is open.
class Supervisor : Pinned {
 public:
  // Starts no thread and touches no file yet. Throws.
  Supervisor(const Settings& settings, const Tenant& tenant, DecisionLog& log, Tally& tally);
  ~Supervisor();

  // The thread works only under this mutex, so whoever holds it may take objects away.
  std::mutex& mutex() { return mutex_; }

  // Both need the mutex, and throw.
  void start();
  Port& port(const PortName& name);

  [[nodiscard]] int channel_epoll() const { return channel_epoll_.get(); }

  // At exit. The thread does the work: the caller may be a signal handler that holds our locks.
  void retire_ports();

  // In the child of a fork, which has no thread to wait for. Needs the mutex.
  void abandon();
  [[nodiscard]] bool is_abandoned() const { return abandoned_; }

 private:
  enum class Phase : std::uint8_t { running, retiring, retired, stopping };

  void run();
  std::int64_t work(bool board_changed, bool channels_ready);
  std::int64_t sweep(std::int64_t now_ns, bool is_woken_by_events);
  void absorb_channel_events() const;
  void retire_ports_now();

  const Settings& settings_;
  const Tenant& tenant_;
  DecisionLog& log_;
  Tally& tally_;
  Wakeup wakeup_;
  Descriptor channel_epoll_;

  std::mutex mutex_;
  std::optional<Board> board_;
  std::map<std::string, std::unique_ptr<Coordinator>> coordinators_;
  std::vector<CompletionQueue*> cqs_to_reap_;
  std::int64_t last_pending_ns_ = 0;
  std::atomic<Phase> phase_{Phase::running};
  std::atomic<bool> started_{false};
  bool abandoned_ = false;
  std::thread thread_;
};

}  // namespace perf_shim
