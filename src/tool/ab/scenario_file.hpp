// The format is in docs/ab.md. Errors are thrown, and name the file, the line and the value.
#pragma once

#include <string>
#include <string_view>

#include "tool/runner/scenario.hpp"

namespace perf_shim::cli {

// A built-in name wins over a file of that name, which "./NAME" reaches.
ab::Scenario load_scenario(const std::string& name_or_path);

ab::Scenario parse_scenario(std::string_view text, const std::string& name);

}  // namespace perf_shim::cli
