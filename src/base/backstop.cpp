#include "perf_shim/base/backstop.hpp"

#include <sched.h>
#include <sys/eventfd.h>

namespace perf_shim {

Backstop::Backstop() : bell_(checked(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "eventfd")) {}

void Backstop::ring() {
  const CancellationDeferred cancellation_deferred;
  // The application has closed the bell, and the thread may sleep for a while before it notices.
  if (eventfd_write(bell_.get(), 1) != 0 && errno == EBADF) has_ended = true;
}

void Backstop::acknowledge() {
  eventfd_t count = 0;
  eventfd_read(bell_.get(), &count);
}

// A real-time thread that spins would starve ours. Nor can ours outrank it: it would then spin for
// ever on a lock of the provider's that the other holds.
bool Backstop::can_relieve_caller() const {
  const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
  return policy != SCHED_FIFO && policy != SCHED_RR && policy != SCHED_DEADLINE && !has_ended &&
         getpid() == process_;
}

}  // namespace perf_shim
