#pragma once

#include <memory>
#include <mutex>

#include "perf_shim/backend/selector.hpp"
#include "perf_shim/runtime/supervisor.hpp"

namespace perf_shim {

// What a process has once. It is made when the first device is opened and never destroyed, since
// the application's own destructors may call verbs at any point of its exit.
//
// The child of a fork makes its own, and never touches its parent's. That needs no fork handler,
// which could deadlock with the application's, or meet a heap that ibv_fork_init has left out.
class Runtime : Pinned {
 public:
  // Throws.
  static Runtime& instance();

  // Releases deferred work, leaves the board and writes the summary.
  static void at_exit();

  // For each open device. The first throws.
  Supervisor& acquire_supervisor();
  void release_supervisor();

  const Settings settings;
  const Tenant tenant;
  const bool provider_locks_are_off = variable_disabling_locks() != nullptr;
  DecisionLog log{settings.log, tenant.name};
  Tally tally{log, settings.board_directory};
  BackendSelector backends{settings, log};

 private:
  Runtime(Settings given, bool has_private_board);

  const bool has_private_board_;
  std::mutex lifecycle_mutex_;
  std::unique_ptr<Supervisor> supervisor_;
  int open_devices_ = 0;
  bool has_started_ = false;
};

}  // namespace perf_shim
