#pragma once

#include <sys/eventfd.h>

#include <atomic>

#include "perf_shim/base/posix.hpp"

namespace perf_shim {

// How the data path calls the progress thread: a system call only when a request is new.
class Wakeup : Pinned {
 public:
  // Work is deferred. Stays set for as long as the thread sweeps by itself.
  std::atomic<bool> sweeps_wanted{false};
  // Traffic has changed in a way that the policy should see now.
  std::atomic<bool> review_wanted{false};

  void request(std::atomic<bool>& wish) {
    if (!wish.load() && !wish.exchange(true)) ring();
  }

  void ring() { eventfd_write(descriptor_.get(), 1); }

  void acknowledge() {
    eventfd_t count = 0;
    eventfd_read(descriptor_.get(), &count);
  }

  [[nodiscard]] int descriptor() const { return descriptor_.get(); }

 private:
  Descriptor descriptor_{checked(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "eventfd")};
};

}  // namespace perf_shim
