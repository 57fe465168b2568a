#pragma once

#include <string>

#include "comparison.hpp"

namespace perf_shim::cli {

// One HTML document that needs no script, no network and no other file.
std::string comparison_page(const Comparison& comparison);

}  // namespace perf_shim::cli
