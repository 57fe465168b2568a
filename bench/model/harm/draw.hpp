// A random scenario on a random host, the same for a seed on every machine.
#pragma once

#include <cstdint>
#include <string>

#include "emulator/profile.hpp"

namespace perf_shim::ab {

struct Drawn {
  std::string file;  // for `perf-shim ab`; its first line is a comment with the flags
  nic::Profile profile;
};

// With `has_hosts`, the tenants are on several hosts, and have a fabric target.
Drawn draw_scenario(std::uint64_t seed, bool has_hosts);

}  // namespace perf_shim::ab
