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

Drawn draw_scenario(std::uint64_t seed);

}  // namespace perf_shim::ab
