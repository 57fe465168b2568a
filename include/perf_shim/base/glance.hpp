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

}  // namespace perf_shim
