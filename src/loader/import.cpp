#include "perf_shim/loader/import.hpp"

#include <array>
#include <atomic>
#include <new>

#include "perf_shim/loader/rdma_core.hpp"

namespace perf_shim::loader {
namespace {

constexpr std::size_t max_imports = 64;

struct ImportName {
  const char* name;
  const char* version;
};

// All of a device's functions are found at once. A later lookup might be made under a lock of
// ours, and wait for a thread in dlopen whose constructor calls verbs.
struct DeviceImports {
  ibv_device* device;
  std::array<void*, max_imports> functions;
  const DeviceImports* next;
};

constinit std::array<ImportName, max_imports> import_names{};
constinit std::size_t import_count = 0;
constinit std::atomic<const DeviceImports*> known_devices{nullptr};

const DeviceImports& imports_of(ibv_device* device) {
  for (const DeviceImports* known = known_devices; known != nullptr; known = known->next) {
    if (known->device == device) return *known;
  }
  const RdmaCore libraries(device);
  auto* imports = new DeviceImports{.device = device, .next = known_devices};
  for (std::size_t index = 0; index < import_count; ++index) {
    imports->functions[index] =
        libraries.find(import_names[index].name, import_names[index].version);
  }
  while (!known_devices.compare_exchange_weak(imports->next, imports)) {
  }
  return *imports;
}

}  // namespace

std::size_t declare_import(const char* name, const char* version) {
  import_names.at(import_count) = {name, version};
  return import_count++;
}

void* find_import(std::size_t index, ibv_device* device) try {
  if (device != nullptr) return imports_of(device).functions[index];
  return RdmaCore(nullptr).find(import_names[index].name, import_names[index].version);
} catch (const std::bad_alloc&) {
  return nullptr;
}

void find_imports(ibv_device* device) { imports_of(device); }

bool has_used_a_device() { return known_devices != nullptr; }

ibv_device* device_of(mlx5dv_obj* objects, std::uint64_t types) {
  if ((types & MLX5DV_OBJ_QP) != 0) return device_of(objects->qp.in);
  if ((types & MLX5DV_OBJ_CQ) != 0) return device_of(objects->cq.in);
  if ((types & MLX5DV_OBJ_SRQ) != 0) return device_of(objects->srq.in);
  if ((types & MLX5DV_OBJ_RWQ) != 0) return device_of(objects->rwq.in);
  if ((types & MLX5DV_OBJ_DM) != 0) return device_of(objects->dm.in);
  if ((types & MLX5DV_OBJ_AH) != 0) return device_of(objects->ah.in);
  if ((types & MLX5DV_OBJ_PD) != 0) return device_of(objects->pd.in);
  return nullptr;
}

}  // namespace perf_shim::loader
