// The shim's only source of time and its only way to sleep. Plain libc calls, so that a simulator
// can replace them from outside.
#pragma once

#include <poll.h>

#include <cstdint>
#include <span>

#include "perf_shim/base/units.hpp"

namespace perf_shim {

std::int64_t monotonic_ns();

// Comparable between processes in different time namespaces, but may jump.
std::int64_t wall_clock_ns();

// Returns when a descriptor is ready or the time is up.
void wait_for(std::span<pollfd> descriptors, std::int64_t timeout_ns);

inline void sleep_for(std::int64_t duration_ns) { wait_for({}, duration_ns); }

// Returns whether `condition` became true in time.
template <class Condition>
bool wait_until(Condition condition, std::int64_t timeout_ns, std::int64_t interval_ns = 50_us) {
  const std::int64_t deadline_ns = monotonic_ns() + timeout_ns;
  for (;;) {
    const bool late = monotonic_ns() >= deadline_ns;
    if (condition()) return true;
    if (late) return false;
    sleep_for(interval_ns);
  }
}

}  // namespace perf_shim
