#pragma once

#include <atomic>
#include <memory>

#include "perf_shim/backend/backend.hpp"
#include "perf_shim/backend/mlx5/self_test.hpp"
#include "perf_shim/base/backstop.hpp"

namespace perf_shim::mlx5 {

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
