#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "perf_shim/backend/backend.hpp"
#include "perf_shim/base/backstop.hpp"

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
  bool needs_own_page = false;     // a WAIT's CQ must be put on the doorbell page of its QP
  WqeTimes times;
  std::vector<std::string> passed_steps;
  std::string failure;  // the first step that did not pass
};

using Pause = std::function<void(std::int64_t duration_ns)>;

// Tries WAIT and ENABLE on a context of its own, where an error harms nobody. A pass proves their
// meaning, not that they isolate.
Capabilities self_test(ibv_device* device, const Pause& pause, bool on_own_page = false);

// The self-test of one device, which waits until some QP would use its result.
struct Examination {
  std::atomic<bool> is_wanted{false};
  std::atomic<const Capabilities*> result{nullptr};
};

// Keeps a pace with WAITs, or else with NOPs, and hands over with WAIT and ENABLE. Until the
// examination allows any of that, it does as the software back end does.
std::unique_ptr<Backend> make_backend(ibv_context* context, Examination& examination,
                                      Backstop& backstop);

}  // namespace perf_shim::mlx5
