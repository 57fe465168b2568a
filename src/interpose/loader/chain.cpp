#include <atomic>

#include "perf_shim/interpose/loader/loader.hpp"

namespace perf_shim::loader {
namespace {

PERF_SHIM_EARLY const link_map* first_definer(const link_map* object, const char* name) {
  while (object != nullptr && find_definition(*object, name).address == nullptr) {
    object = object->l_next;
  }
  return object;
}

// Nobody has a reason to wrap dlinfo.
PERF_SHIM_EARLY const link_map* libc_object(const char* /*name*/) {
  return first_definer(_r_debug.r_map, "dlinfo");
}

// If dlopen loaded us, all the definitions come before us, and the first is the one in use.
PERF_SHIM_EARLY const link_map* next_object(const char* name) {
  const link_map* object = first_definer(own_object().l_next, name);
  return object != nullptr ? object : first_definer(_r_debug.r_map, name);
}

template <class Function>
PERF_SHIM_EARLY Function find_once(Function& found, const link_map* (*definer)(const char*),
                                   const char* name) {
  Function function = __atomic_load_n(&found, __ATOMIC_RELAXED);
  if (function != nullptr) return function;
  function = reinterpret_cast<Function>(find_definition(*definer(name), name).address);
  __atomic_store_n(&found, function, __ATOMIC_RELAXED);
  return function;
}

}  // namespace

void* Lookups::operator()(void* handle, const char* name, const char* version) const {
  // Volatile, so that this is no tail call: the return address must be ours.
  // NOLINTBEGIN(clang-analyzer-core.CallAndMessage): the C library defines both
  void* volatile found =
      version != nullptr ? versioned(handle, name, version) : unversioned(handle, name);
  // NOLINTEND(clang-analyzer-core.CallAndMessage)
  return found;
}

PERF_SHIM_EARLY Lookups next_lookups() {
  constinit static Lookups found{};
  return {find_once(found.unversioned, next_object, "dlsym"),
          find_once(found.versioned, next_object, "dlvsym")};
}

PERF_SHIM_EARLY Lookups libc_lookups() {
  constinit static Lookups found{};
  return {find_once(found.unversioned, libc_object, "dlsym"),
          find_once(found.versioned, libc_object, "dlvsym")};
}

void* find_in_libc(const char* name) {
  return find_definition(*first_definer(_r_debug.r_map, "gnu_get_libc_version"), name).address;
}

decltype(&::ioctl) next_ioctl() {
  constinit static std::atomic<void*> next{nullptr};
  if (next == nullptr) next = libc_lookups()(RTLD_NEXT, "ioctl");
  return reinterpret_cast<decltype(&::ioctl)>(next.load());
}

bool is_preloaded() {
  static const bool precedes_libc = first_definer(own_object().l_next, "dlinfo") != nullptr;
  return precedes_libc;
}

}  // namespace perf_shim::loader
