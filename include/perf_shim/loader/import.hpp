// Calls from the shim to rdma-core. Each goes to the copy of the library that owns its device.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cerrno>
#include <cstddef>
#include <type_traits>

#include "perf_shim/base/scope_exit.hpp"

namespace perf_shim::loader {

// How many of this thread's calls from the shim to rdma-core have yet to return.
inline constinit thread_local int calls_in_progress = 0;

// Returns an index for find_import. The list closes when the first device is used.
std::size_t declare_import(const char* name, const char* version);
void* find_import(std::size_t index, ibv_device* device);
void find_imports(ibv_device* device);
bool has_used_a_device();

inline ibv_device* device_of(ibv_device* device, auto...) { return device; }
inline ibv_device* device_of(ibv_context* context, auto...) { return context->device; }
inline ibv_device* device_of(ibv_qp_ex* qp) { return qp->qp_base.context->device; }
inline ibv_device* device_of(int /*descriptor*/) { return nullptr; }
ibv_device* device_of(mlx5dv_obj* objects, std::uint64_t types);
ibv_device* device_of(auto* object, auto...) requires requires { object->context; }
{ return object->context->device; }

template <class Function, int Tag>
struct Import;

template <class Result, class... Arguments, int Tag>
struct Import<Result(Arguments...), Tag> {
  static Result call(Arguments... arguments) {
    const auto function =
        reinterpret_cast<decltype(&call)>(find_import(index, device_of(arguments...)));
    if (function == nullptr) {
      errno = EOPNOTSUPP;
      if constexpr (std::is_same_v<Result, int>) return EOPNOTSUPP;
      return Result();
    }
    ++calls_in_progress;
    const ScopeExit returned([] { --calls_in_progress; });
    return function(arguments...);
  }

  static inline std::size_t index = 0;
};

// Never null: a function that rdma-core lacks fails with EOPNOTSUPP. `Tag` tells apart the
// functions of one type.
template <class Function, int Tag>
Function* import(const char* name, const char* version) {
  Import<Function, Tag>::index = declare_import(name, version);
  return Import<Function, Tag>::call;
}

}  // namespace perf_shim::loader
