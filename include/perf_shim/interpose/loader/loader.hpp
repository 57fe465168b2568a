// How the shim gets between the application and rdma-core, and how it finds the real functions.
#pragma once

#include <dlfcn.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <sys/ioctl.h>

#include "perf_shim/interpose/loader/elf.hpp"

// For preload/lookup_stubs.S: the function that is to answer a lookup. The stub jumps to it, since
// the C library tells from the return address what RTLD_NEXT and RTLD_DEFAULT mean.
extern "C" {
PERF_SHIM_EARLY void* perf_shim_route_dlsym(void* handle, const char* name);
PERF_SHIM_EARLY void* perf_shim_route_dlvsym(void* handle, const char* name, const char* version);
}

namespace perf_shim::loader {

// lookup.cpp: makes dlsym and dlvsym return our hooks in place of rdma-core's functions.

// One dlsym and dlvsym.
struct Lookups {
  // Through dlsym if there is no version. RTLD_NEXT means after this library.
  void* operator()(void* handle, const char* name, const char* version = nullptr) const;

  void* (*unversioned)(void* handle, const char* name);
  void* (*versioned)(void* handle, const char* name, const char* version);
};

// For our own lookups. Another library's wrapper would change the meaning of RTLD_NEXT.
PERF_SHIM_EARLY Lookups libc_lookups();

// False if dlopen brought us in, and we therefore interpose on nothing.
bool is_preloaded();

// What a call from `caller` would reach without us, or null.
void* find_next(const char* name, const void* caller);
void* find_in_libc(const char* name);
decltype(&::ioctl) next_ioctl();

// When the library is loaded. If dlopen did that (NCCL_IBVERBS_LIB), this points the loaded
// objects' calls of dlvsym at ours, which can answer for every verb without our exporting or
// linking it.
void attach();

// rdma_core.cpp: the calls from the shim to rdma-core.

bool is_libibverbs(const LoadedObject& object);
bool is_in_rdma_core(const void* address);

// How many of this thread's calls from the shim to rdma-core have yet to return.
inline constinit thread_local int calls_in_progress = 0;

// Call it before taking a lock: it waits for any thread in dlopen, which may be calling verbs.
void prepare_calls_for(ibv_device* device);
bool has_used_a_device();
// ibv_query_gid_ex, which is an inline. False if it fails.
bool query_gid_entry(ibv_context* context, std::uint8_t port, std::uint8_t index,
                     ibv_gid_entry& entry);
// These name no device themselves. Without a context, they go to the first libmlx5 that is loaded.
int modify_devx_object(ibv_context* context, mlx5dv_devx_obj* object, const void* command,
                       std::size_t command_bytes, void* reply, std::size_t reply_bytes);
int destroy_devx_object(ibv_context* context, mlx5dv_devx_obj* object);

// bypass.cpp: notices jobs that reach a device without passing through our hooks.

// For every ioctl of the process: was a device opened by anyone but us?
void observe_ioctl(unsigned long request, const void* argument);

// At exit. A libibverbs that RTLD_DEEPBIND loaded does not even call our ioctl.
void look_for_bypass();

}  // namespace perf_shim::loader
