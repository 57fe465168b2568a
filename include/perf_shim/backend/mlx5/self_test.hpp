#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace perf_shim::mlx5 {

// How long a QP takes over a WQE. Zero if it cannot run it.
struct WqeTimes {
  double plain_ns = 0;
  double wait_ns = 0;
};

struct Capabilities {
  bool wait = false;
  bool enable = false;
  std::uint32_t create_flags = 0;  // that a QP needs for them
  WqeTimes times;
  std::vector<std::string> passed_steps;
  std::string failure;  // the first step that did not pass
};

using Pause = std::function<void(std::int64_t duration_ns)>;

// Tries WAIT and ENABLE on a context of its own, where an error harms nobody. A pass proves their
// meaning, not that they isolate.
Capabilities self_test(ibv_device* device, const Pause& pause);

}  // namespace perf_shim::mlx5
