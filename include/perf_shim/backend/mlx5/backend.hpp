#pragma once

#include <memory>

#include "perf_shim/backend/backend.hpp"
#include "perf_shim/backend/mlx5/self_test.hpp"

namespace perf_shim::mlx5 {

// Yields with 0_WAITs and, if the device can, pauses with WAIT and resumes with ENABLE. Throws.
std::unique_ptr<Backend> make_backend(ibv_context* context, const Capabilities& capabilities);

}  // namespace perf_shim::mlx5
