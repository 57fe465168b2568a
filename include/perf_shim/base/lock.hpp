#pragma once

#include <atomic>

namespace perf_shim {

// A relaxed load that the compiler may fold into the instruction that uses it, which GCC never does
// with an atomic one. Not for a loop that waits for the value to change.
template <class T>
[[gnu::always_inline]] inline T glance(const std::atomic<T>& shared) {
#ifdef PERF_SHIM_CHECKED
  return shared.load(std::memory_order_relaxed);
#else
  using Plain [[gnu::may_alias]] = T;
  return *reinterpret_cast<const Plain*>(&shared);
#endif
}

// A mutex for the data path: a few inline instructions when free, against forty for std::mutex.
// It sleeps rather than spins, because some providers post through a system call.
class Lock {
 public:
  void lock() {
    if (!try_lock()) [[unlikely]]
      lock_contended();
  }

  [[gnu::always_inline]] bool try_lock() {
    int expected = unlocked;
    return state_.compare_exchange_strong(expected, locked, std::memory_order_acquire);
  }

  [[gnu::always_inline]] void unlock() {
    if (state_.exchange(unlocked, std::memory_order_release) == contended) [[unlikely]] {
      wake_waiter();
    }
  }

 private:
  enum : int { unlocked, locked, contended };

  [[gnu::noinline]] void lock_contended() {
    while (state_.exchange(contended, std::memory_order_acquire) != unlocked)
      state_.wait(contended);
  }
  [[gnu::noinline]] void wake_waiter() { state_.notify_one(); }

  std::atomic<int> state_{unlocked};
};

}  // namespace perf_shim
