// What the `profile` setting adds to a job's environment: other libraries' variables.
#pragma once

#include <string>
#include <vector>

#include "perf_shim/config/configuration.hpp"

namespace perf_shim {

// Sets only what nobody else has set, and takes back what a profile added in a parent process but
// would not add here. Returns why it held back. The process must have one thread.
std::vector<std::string> apply_profiles(const Settings& settings);

// The same, for the library's constructor. It runs in every program, so it is silent, and looks no
// user up unless a profile with variables is named somewhere.
void apply_profiles_at_load() noexcept;

}  // namespace perf_shim
