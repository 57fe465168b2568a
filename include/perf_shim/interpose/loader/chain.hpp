// Our place among the objects that define dlsym.
#pragma once

#include <dlfcn.h>
#include <sys/ioctl.h>

#include "perf_shim/interpose/loader/elf.hpp"

namespace perf_shim::loader {

// One dlsym and dlvsym.
struct Lookups {
  // Through dlsym if there is no version. RTLD_NEXT means after this library.
  void* operator()(void* handle, const char* name, const char* version = nullptr) const;

  void* (*unversioned)(void* handle, const char* name);
  void* (*versioned)(void* handle, const char* name, const char* version);
};

// For the application's lookups: another preloaded library's, or else the C library's.
PERF_SHIM_EARLY Lookups next_lookups();

// For our own. Another library's wrapper would change the meaning of RTLD_NEXT.
PERF_SHIM_EARLY Lookups libc_lookups();

// False if dlopen brought us in, and we therefore interpose on nothing.
bool is_preloaded();

void* find_in_libc(const char* name);

inline void* find_next(const char* name) { return libc_lookups()(RTLD_NEXT, name); }

decltype(&::ioctl) next_ioctl();

}  // namespace perf_shim::loader
