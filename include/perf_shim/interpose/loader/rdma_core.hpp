// Finds rdma-core's libraries by their symbol versions. File names would not do: a Python wheel
// may bring renamed copies, next to the system's.
#pragma once

#include <infiniband/verbs.h>

#include "perf_shim/interpose/loader/elf.hpp"

namespace perf_shim::loader {

bool is_libibverbs(const LoadedObject& object);
bool is_libmlx5(const LoadedObject& object);
bool is_in_rdma_core(const void* address);

// The libibverbs and libmlx5 that a device belongs to, or for no device the first that are loaded.
// They then stay loaded for good.
class RdmaCore {
 public:
  explicit RdmaCore(ibv_device* device);

  // What the application would call without us, or null.
  [[nodiscard]] void* find(const char* name, const char* version) const;

 private:
  void* verbs_;
  void* mlx5_;
};

}  // namespace perf_shim::loader
