#include "perf_shim/base/lock.hpp"

namespace perf_shim {

void Lock::lock_contended() {
  while (state_.exchange(contended, std::memory_order_acquire) != unlocked) state_.wait(contended);
}

void Lock::wake_waiter() { state_.notify_one(); }

}  // namespace perf_shim
