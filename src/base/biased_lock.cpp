#include "perf_shim/base/biased_lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "perf_shim/base/clock.hpp"

namespace perf_shim {
namespace {

constinit std::atomic<bool> has_barrier{false};
// Static, because a lock may look at its favourite's after that thread has ended.
constinit std::array<Visitor, 512> visitors{};
constinit thread_local bool has_asked_for_visitor = false;

// With the visitor of a thread that has ended come its favours, which harms nobody.
void claim_visitor() {
  const int error = errno;
  const auto self = static_cast<pid_t>(syscall(SYS_gettid));
  for (const bool reuses : {false, true}) {
    for (Visitor& visitor : visitors) {
      pid_t owner = visitor.thread;
      const bool is_free = owner == 0 || (reuses && syscall(SYS_tgkill, getpid(), owner, 0) != 0);
      if (!is_free || !visitor.thread.compare_exchange_strong(owner, self)) continue;
      this_visitor = &visitor;
      errno = error;
      return;
    }
  }
}

}  // namespace

void BiasedLock::prepare_process() {
  has_barrier = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0) == 0;
  // After a fork, this thread has another number.
  if (this_visitor != &stranger) this_visitor->thread = static_cast<pid_t>(syscall(SYS_gettid));
}

void BiasedLock::introduce_caller() {
  if (!std::exchange(has_asked_for_visitor, true)) claim_visitor();
}

void BiasedLock::change_hands() {
  introduce_caller();
  const Visitor* previous = std::exchange(last_, this_visitor);
  requests_ = 0;
  if (!is_biased_) return;
  favour_nobody();
  revocations_ = static_cast<std::uint8_t>(std::min(revocations_ + 1, 10));
  // After this, the favourite has either seen the change or shown where it is.
  syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0);
  const auto has_left = [&] {
    return previous->call != identity_ && previous->batch != identity_ &&
           previous->cursor != identity_;
  };
  if (has_left()) return;
  const CancellationDeferred cancellation_deferred;
  while (!has_left()) sleep_for(1_us);
}

void BiasedLock::favour_caller() {
  // A barrier costs as much as a few hundred turns at the lock. The first is free, since one thread
  // often sets up what another uses.
  const std::uint32_t patience = revocations_ < 2 ? 0 : 64U << revocations_;
  if (is_biased_ || requests_++ < patience || last_ == &stranger || !has_barrier) return;
  is_biased_ = true;
  tag_.favourite.store(last_, std::memory_order_relaxed);
}

}  // namespace perf_shim
