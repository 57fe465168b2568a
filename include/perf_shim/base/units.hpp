// Durations are nanoseconds in an int64_t, sizes are bytes in a uint64_t.
#pragma once

#include <cstdint>

namespace perf_shim {

constexpr std::int64_t operator""_us(unsigned long long count) {
  return static_cast<std::int64_t>(count) * 1000;
}
constexpr std::int64_t operator""_ms(unsigned long long count) {
  return static_cast<std::int64_t>(count) * 1000_us;
}
constexpr std::int64_t operator""_s(unsigned long long count) {
  return static_cast<std::int64_t>(count) * 1000_ms;
}
constexpr std::uint64_t operator""_KiB(unsigned long long count) { return count << 10U; }
constexpr std::uint64_t operator""_MiB(unsigned long long count) { return count << 20U; }
constexpr std::uint64_t operator""_GiB(unsigned long long count) { return count << 30U; }

}  // namespace perf_shim
