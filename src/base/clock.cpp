#include "perf_shim/base/clock.hpp"

#include <algorithm>
#include <ctime>

namespace perf_shim {
namespace {

std::int64_t read_ns(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * 1_s + now.tv_nsec;
}

}  // namespace

std::int64_t monotonic_ns() { return read_ns(CLOCK_MONOTONIC); }

std::int64_t wall_clock_ns() { return read_ns(CLOCK_REALTIME); }

void wait_for(std::span<pollfd> descriptors, std::int64_t timeout_ns) {
  timeout_ns = std::max<std::int64_t>(timeout_ns, 0);
  const timespec timeout{.tv_sec = timeout_ns / 1_s, .tv_nsec = timeout_ns % 1_s};
  ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr);
}

}  // namespace perf_shim
