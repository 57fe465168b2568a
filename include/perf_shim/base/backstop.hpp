#pragma once

#include <unistd.h>

#include <atomic>

#include "perf_shim/base/posix.hpp"

namespace perf_shim {

// The progress thread, as the data path sees it.
class Backstop : Pinned {
 public:
  Backstop();  // throws

  // Work is deferred. Stays set for as long as the thread sweeps by itself.
  std::atomic<bool> sweeps_wanted{false};
  // Traffic has changed in a way that the policy should see now.
  std::atomic<bool> review_wanted{false};
  // Work waits for a time, even if the application polls.
  std::atomic<bool> timers_wanted{false};
  std::atomic<bool> has_ended{false};

  // A system call only if the wish is new.
  void request(std::atomic<bool>& wish) {
    if (!wish.load() && !wish.exchange(true)) ring();
  }
  void ring();
  void acknowledge();
  [[nodiscard]] const GuardedDescriptor& bell() const { return bell_; }

  // Whether work that the calling thread leaves behind is sure to move.
  [[nodiscard]] bool can_relieve_caller() const;

 private:
  GuardedDescriptor bell_;
  const pid_t process_ = getpid();
};

}  // namespace perf_shim
