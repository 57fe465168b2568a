// Makes dlsym and dlvsym return our hooks in place of rdma-core's functions.
#pragma once

#include "perf_shim/interpose/loader/elf.hpp"

// For preload/lookup_stubs.S: the function that is to answer a lookup. The stub jumps to it, since
// the C library tells from the return address what RTLD_NEXT and RTLD_DEFAULT mean.
extern "C" {
PERF_SHIM_EARLY void* perf_shim_route_dlsym(void* handle, const char* name);
PERF_SHIM_EARLY void* perf_shim_route_dlvsym(void* handle, const char* name, const char* version);
}

namespace perf_shim::loader {

// When the library is loaded. If dlopen did that (NCCL_IBVERBS_LIB), this points the loaded
// objects' calls of dlvsym at ours, which can answer for every verb without our exporting or
// linking it.
void attach();

}  // namespace perf_shim::loader
