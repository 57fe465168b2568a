// What `perf-shim config` prints.
#pragma once

#include <ostream>

#include "perf_shim/config/configuration.hpp"

namespace perf_shim::cli {

void print_configuration(std::ostream& out, const Configuration& configuration);
void print_configuration_json(std::ostream& out, const Configuration& configuration);

// The table in docs/configuration.md.
void print_reference(std::ostream& out);

}  // namespace perf_shim::cli
