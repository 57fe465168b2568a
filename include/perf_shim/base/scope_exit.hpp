#pragma once

#include <cerrno>
#include <utility>

#include "perf_shim/base/posix.hpp"

namespace perf_shim {

// Runs an action when its scope ends, also if the thread is cancelled. Keeps errno.
template <class Action>
class ScopeExit : Pinned {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ~ScopeExit() {
    const int error = errno;
    action_();
    errno = error;
  }

 private:
  Action action_;
};

}  // namespace perf_shim
