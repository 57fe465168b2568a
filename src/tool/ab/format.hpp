// Figures as people read them.
#pragma once

#include <cstdint>
#include <string>

namespace perf_shim::cli {

// At least three significant digits, without an exponent.
std::string format_figure(double value);
std::string format_bytes(std::uint64_t bytes);
std::string format_ns(std::int64_t duration_ns);

}  // namespace perf_shim::cli
