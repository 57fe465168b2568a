// What the `profile` setting adds to a job's environment: other libraries' variables.
#pragma once

#include <string>
#include <vector>

#include "perf_shim/config/configuration.hpp"

namespace perf_shim {

// Sets only what nobody else has set, and takes back what a profile added in a parent process but
// would not add here. Returns why it held back. The process must have one thread.
std::vector<std::string> apply_profiles(const Settings& settings);

// False if no source names a profile that sets variables, for whichever user. It is much cheaper
// than reading the configuration.
bool may_need_profiles(const Sources& sources);

// For the library's constructor. It runs in every program, so it is silent, and looks no user up
// unless it may need profiles.
void apply_profiles_at_load() noexcept;

}  // namespace perf_shim
