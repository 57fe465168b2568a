#include "format.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "perf_shim/base/units.hpp"

namespace perf_shim::cli {

std::string format_figure(double value) {
  if (!std::isfinite(value)) return "-";
  if (value == 0) return "0";
  const int magnitude = static_cast<int>(std::floor(std::log10(std::abs(value) * 1.0005)));
  return fmt::format("{:.{}f}", value, std::clamp(2 - magnitude, 0, 6));
}

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB"};
  std::size_t unit = 0;
  for (; bytes != 0 && bytes % 1_KiB == 0 && unit + 1 < units.size(); ++unit) bytes /= 1_KiB;
  return fmt::format("{} {}", bytes, units[unit]);
}

std::string format_ns(std::int64_t duration_ns) {
  constexpr std::array units{"ns", "us", "ms", "s"};
  auto amount = static_cast<double>(duration_ns);
  std::size_t unit = 0;
  for (; amount >= 1000 && unit + 1 < units.size(); ++unit) amount /= 1000;
  return fmt::format("{:g} {}", amount, units[unit]);
}

}  // namespace perf_shim::cli
