#include <atomic>
#include <utility>

#include "perf_shim/interpose/client.hpp"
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

// For the application's lookups: another preloaded library's, or else the C library's.
PERF_SHIM_EARLY Lookups next_lookups() {
  constinit static Lookups found{};
  return {find_once(found.unversioned, next_object, "dlsym"),
          find_once(found.versioned, next_object, "dlvsym")};
}

PERF_SHIM_EARLY bool is_verbs_name(const char* name) { return has_prefix(name, "ibv_"); }

// A handle is the address of its object's link map.
PERF_SHIM_EARLY bool concerns_us(void* handle, const char* name, const char* version) {
  // Whoever asks for the next definition wraps that function, and is in line with us already.
  if (handle == RTLD_NEXT) return false;
  if (handle == &own_object() && is_verbs_name(name)) return true;
  if (!is_verbs_name(name) && !has_prefix(name, "mlx5dv_") && !has_prefix(name, "uct_"))
    return false;
  const Definition hook = find_definition(own_object(), name);
  return hook.address != nullptr && (version == nullptr || is_same(version, hook.version));
}

// In the object that made the call and those that it needs, which may all be local.
void* find_near(const void* caller, const char* name, const char* version) {
  const char* path = "";
  for_each_object([&](const LoadedObject& object) {
    if (object.contains(caller)) path = object.map.l_name;
  });
  void* handle = *path != '\0' ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (handle == nullptr) return nullptr;
  void* found = libc_lookups()(handle, name, version);
  dlclose(handle);
  return found;
}

// Our hook calls such a wrapper, which therefore must not be given the hook to call.
bool is_later_wrapper(const void* caller, const char* name) {
  bool is_after_us = false;
  return any_object([&](const LoadedObject& object) {
    return std::exchange(is_after_us, is_after_us || object.map.l_ld == own_object().l_ld) &&
           object.contains(caller) && object.defines(name);
  });
}

// The last call of the C library's leaves dlerror as the caller expects it.
void* look_up(void* handle, const char* name, const char* version, const void* caller) {
  if (handle == &own_object()) {
    handle = dlopen("libibverbs.so.1", RTLD_NOW);
    if (handle == nullptr) return nullptr;
  }
  const Definition hook = find_definition(own_object(), name);
  const Lookups libc = libc_lookups();
  void* found = next_lookups()(handle, name, version);
  if (found == nullptr || hook.address == nullptr) return found;

  if (found == hook.address) {
    // Our own export must not make a probe succeed, nor hide a local library's function.
    if (libc(RTLD_NEXT, name, version) != nullptr) return found;
    found = handle == RTLD_DEFAULT ? find_near(caller, name, version) : nullptr;
    if (found == nullptr) return libc(RTLD_NEXT, name, version);
  } else if (libc(handle, name, hook.version) != found || is_later_wrapper(caller, name)) {
    dlerror();
    return found;
  }
  return is_in_rdma_core(found) ? hook.address : found;
}

void* answer_dlsym(void* handle, const char* name) {
  return look_up(handle, name, nullptr, __builtin_return_address(0));
}

void* answer_dlvsym(void* handle, const char* name, const char* version) {
  void* found = look_up(handle, name, version, __builtin_return_address(0));
  const bool makes_qps = found == find_definition(own_object(), "ibv_create_qp").address;
  return makes_qps ? create_qp_entry_for(version, found) : found;
}

// A wrapper of dlsym may look for the real one with dlvsym(RTLD_DEFAULT), which finds ours.
void* answer_for_wrapper(void* handle, const char* name, const char* version) {
  const bool is_later = is_later_wrapper(__builtin_return_address(0), name);
  return libc_lookups()(is_later ? RTLD_NEXT : handle, name, version);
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

PERF_SHIM_EARLY Lookups libc_lookups() {
  constinit static Lookups found{};
  return {find_once(found.unversioned, libc_object, "dlsym"),
          find_once(found.versioned, libc_object, "dlvsym")};
}

void* find_next(const char* name, const void* caller) {
  void* found = libc_lookups()(RTLD_NEXT, name);
  if (found == nullptr) found = find_near(caller, name, nullptr);
  dlerror();
  if (found != nullptr) return found;
  // After a tail call, the caller is not known.
  any_object([&](const LoadedObject& object) {
    if (object.map.l_ld != own_object().l_ld) found = find_definition(object.map, name).address;
    return found != nullptr;
  });
  return found;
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

void attach() {
  // These read the list of objects, which is safe only now.
  next_lookups();
  libc_lookups();
  if (is_preloaded()) return;
  void* ours = find_definition(own_object(), "dlvsym").address;
  for_each_object([&](const LoadedObject& object) {
    // Our stub leads to those that define it.
    if (!object.defines("dlvsym")) object.rebind("dlvsym", ours);
  });
}

}  // namespace perf_shim::loader

PERF_SHIM_EARLY void* perf_shim_route_dlsym(void* handle, const char* name) {
  using namespace perf_shim::loader;
  return reinterpret_cast<void*>(concerns_us(handle, name, nullptr) ? answer_dlsym
                                                                    : next_lookups().unversioned);
}

PERF_SHIM_EARLY void* perf_shim_route_dlvsym(void* handle, const char* name, const char* version) {
  using namespace perf_shim::loader;
  if (handle == RTLD_DEFAULT && (is_same(name, "dlsym") || is_same(name, "dlvsym"))) {
    return reinterpret_cast<void*>(answer_for_wrapper);
  }
  return reinterpret_cast<void*>(concerns_us(handle, name, version) ? answer_dlvsym
                                                                    : next_lookups().versioned);
}
