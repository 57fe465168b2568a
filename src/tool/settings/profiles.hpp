// What --profile adds to a job's environment.
#pragma once

#include <ostream>
#include <string>

#include "perf_shim/config/configuration.hpp"

namespace perf_shim::cli {

// Sets only what nobody else has set, and says on `notes` why it holds back. Throws for an unknown
// name.
void apply_profile(const std::string& name, Configuration& configuration, std::ostream& notes);

}  // namespace perf_shim::cli
