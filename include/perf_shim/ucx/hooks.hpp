#pragma once

#include "perf_shim/ucx/abi.hpp"

namespace perf_shim::ucx {

// For an rc_mlx5 interface that has just been opened. Throws std::bad_alloc.
void hook(Table& table, void* worker, const Library& library);

// Behaves like uct_iface_open, of the UCX that `caller` would reach without us.
Status open_interface(const void* caller, void* domain, void* worker, const void* parameters,
                      const void* configuration, Table** opened);

}  // namespace perf_shim::ucx
