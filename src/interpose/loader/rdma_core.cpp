#include "perf_shim/interpose/loader/rdma_core.hpp"

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <string>
#include <vector>

#include "perf_shim/interpose/loader/chain.hpp"

namespace perf_shim::loader {
namespace {

// A function that we do not hook, and its version.
struct Landmark {
  [[nodiscard]] bool is_in(const LoadedObject& object) const {
    return object.defines_version(version) && find_definition(object.map, name).address != nullptr;
  }

  const char* name;
  const char* version;
};

constexpr Landmark verbs_landmark{"ibv_get_sysfs_path", "IBVERBS_1.0"};
constexpr Landmark mlx5_landmark{"mlx5dv_query_device", "MLX5_1.0"};

#define PERF_SHIM_FIND(library, name) \
  reinterpret_cast<decltype(&::name)>(libc_lookups()(library, #name))

bool lists_device(void* verbs, ibv_device* device) {
  int count = 0;
  ibv_device** list = PERF_SHIM_FIND(verbs, ibv_get_device_list)(&count);
  if (list == nullptr) return false;
  const bool is_listed = std::find(list, list + count, device) != list + count;
  PERF_SHIM_FIND(verbs, ibv_free_device_list)(list);
  return is_listed;
}

bool drives_device(void* mlx5, ibv_device* device) {
  const auto is_supported = PERF_SHIM_FIND(mlx5, mlx5dv_is_supported);
  return is_supported != nullptr && is_supported(device);
}

#undef PERF_SHIM_FIND

// The handles are never closed, which keeps the libraries loaded while we point into them.
void* open_owner(const Landmark& landmark, ibv_device* device, bool (*owns)(void*, ibv_device*)) {
  std::vector<std::string> paths;
  for_each_object([&](const LoadedObject& object) {
    if (landmark.is_in(object)) paths.emplace_back(object.map.l_name);
  });
  void* first = nullptr;
  for (const std::string& path : paths) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    if (paths.size() == 1 || device == nullptr || owns(library, device)) return library;
    if (first == nullptr) first = library;
  }
  return first;
}

}  // namespace

bool is_libibverbs(const LoadedObject& object) { return verbs_landmark.is_in(object); }
bool is_libmlx5(const LoadedObject& object) { return mlx5_landmark.is_in(object); }

bool is_in_rdma_core(const void* address) {
  bool is_inside = false;
  for_each_object([&](const LoadedObject& object) {
    is_inside |= object.contains(address) && (is_libibverbs(object) || is_libmlx5(object));
  });
  return is_inside;
}

RdmaCore::RdmaCore(ibv_device* device)
    : verbs_(open_owner(verbs_landmark, device, lists_device)),
      mlx5_(open_owner(mlx5_landmark, device, drives_device)) {}

void* RdmaCore::find(const char* name, const char* version) const {
  const Lookups libc = libc_lookups();
  void* library = has_prefix(name, "mlx5dv_") ? mlx5_ : verbs_;
  void* found = library != nullptr ? libc(library, name, version) : nullptr;
  // If the library is global, another preloaded one may wrap it. If there is none, that may be
  // a stand-in for it. Such functions have no version, and dlvsym passes over them.
  const bool is_global = found != nullptr && found == libc(RTLD_NEXT, name, version);
  if (library == nullptr || (is_global && found == libc(library, name))) found = find_next(name);
  dlerror();  // a failure of ours is not the application's to find
  return found;
}

}  // namespace perf_shim::loader
