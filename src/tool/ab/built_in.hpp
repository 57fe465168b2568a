#pragma once

#include <span>
#include <string>
#include <string_view>

namespace perf_shim::cli {

struct BuiltIn {
  std::string_view name;
  std::string_view text;  // as in a scenario file
};

// The first is the default.
std::span<const BuiltIn> built_in_scenarios();

std::string built_in_names();

}  // namespace perf_shim::cli
