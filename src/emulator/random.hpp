#pragma once

#include <cmath>
#include <random>

namespace perf_shim::nic {

// From `least` up to `most`. The standard's distributions differ between libraries, and a seed
// must give the same run everywhere.
inline double draw_between(std::mt19937_64& random, double least, double most) {
  return least + (most - least) * std::ldexp(static_cast<double>(random() >> 11U), -53);
}

}  // namespace perf_shim::nic
