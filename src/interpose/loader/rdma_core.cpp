// rdma-core is found at run time, so that a process that never uses RDMA does not load it on our
// account. Its libraries are known by their symbol versions. File names would not do: a Python
// wheel may bring renamed copies, next to the system's. Each call goes to the copy that owns its
// device.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string>
#include <vector>

#include "perf_shim/backend/provider.hpp"
#include "perf_shim/base/posix.hpp"
#include "perf_shim/interpose/loader/loader.hpp"

namespace perf_shim {
namespace loader {
namespace {

// A function that we do not hook, and its version.
struct Landmark {
  [[nodiscard]] bool is_in(const LoadedObject& object) const {
    return object.defines_version(version) && object.defines(name);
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

// For no device, the first that is loaded. The handles are never closed, which keeps the libraries
// loaded while we point into them.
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

// What the application would call without us, or null.
template <class Function>
void find_in(void* library, Function& function, const char* name, const char* version) {
  const Lookups libc = libc_lookups();
  void* found = library != nullptr ? libc(library, name, version) : nullptr;
  // If the library is global, another preloaded one may wrap it. If there is none, that may be
  // a stand-in for it. Such functions have no version, and dlvsym passes over them.
  const bool is_global = found != nullptr && found == libc(RTLD_NEXT, name, version);
  if (library == nullptr || (is_global && found == libc(library, name))) {
    // Before glibc 2.36 this finds the library's own oldest version, which has another ABI.
    void* wrapper = libc(RTLD_NEXT, name);
    if (wrapper != found && !is_in_rdma_core(wrapper)) found = wrapper;
  }
  dlerror();  // a failure of ours is not the application's to find
  function = reinterpret_cast<Function>(found);
}

// One copy of rdma-core. All its functions are found at once: a later lookup might be made under a
// lock of ours, and wait for a thread in dlopen whose constructor calls verbs.
struct Imports : VerbsLibrary, Mlx5Library {
  explicit Imports(ibv_device* owned) : device(owned) {
    void* verbs = open_owner(verbs_landmark, device, lists_device);
    void* mlx5 = open_owner(mlx5_landmark, device, drives_device);
#define PERF_SHIM_FIND(name, node) \
  find_in(verbs, VerbsLibrary::name, "ibv_" #name, "IBVERBS_" node);
    PERF_SHIM_VERBS(PERF_SHIM_FIND)
#undef PERF_SHIM_FIND
#define PERF_SHIM_FIND(name, node) find_in(mlx5, Mlx5Library::name, "mlx5dv_" #name, "MLX5_" node);
    PERF_SHIM_MLX5DV(PERF_SHIM_FIND)
#undef PERF_SHIM_FIND
    find_in(verbs, query_gid_ex, "_ibv_query_gid_ex", "IBVERBS_1.11");
    find_in(mlx5, devx_obj_modify, "mlx5dv_devx_obj_modify", "MLX5_1.7");
    find_in(mlx5, devx_obj_destroy, "mlx5dv_devx_obj_destroy", "MLX5_1.7");
  }

  decltype(&_ibv_query_gid_ex) query_gid_ex = nullptr;
  decltype(&mlx5dv_devx_obj_modify) devx_obj_modify = nullptr;
  decltype(&mlx5dv_devx_obj_destroy) devx_obj_destroy = nullptr;
  ibv_device* device;
  const Imports* next = nullptr;
};

constinit std::atomic<const Imports*> known_devices{nullptr};
constinit thread_local bool shares_doorbell = false;

const Imports& imports_of(ibv_device* device) {
  for (const Imports* known = known_devices; known != nullptr; known = known->next) {
    if (known->device == device) return *known;
  }
  auto* imports = new Imports(device);
  while (!known_devices.compare_exchange_weak(imports->next, imports)) {
  }
  return *imports;
}

ibv_device* owner_device(ibv_device* device, auto...) { return device; }
ibv_device* owner_device(ibv_context* context, auto...) { return context->device; }
ibv_device* owner_device(ibv_qp_ex* qp) { return qp->qp_base.context->device; }
ibv_device* owner_device(int /*descriptor*/) { return nullptr; }
ibv_device* owner_device(auto* object, auto...) requires requires { object->context; }
{ return object->context->device; }

ibv_device* owner_device(mlx5dv_obj* objects, std::uint64_t types) {
  if ((types & MLX5DV_OBJ_QP) != 0) return owner_device(objects->qp.in);
  if ((types & MLX5DV_OBJ_CQ) != 0) return owner_device(objects->cq.in);
  if ((types & MLX5DV_OBJ_SRQ) != 0) return owner_device(objects->srq.in);
  if ((types & MLX5DV_OBJ_RWQ) != 0) return owner_device(objects->rwq.in);
  if ((types & MLX5DV_OBJ_DM) != 0) return owner_device(objects->dm.in);
  if ((types & MLX5DV_OBJ_AH) != 0) return owner_device(objects->ah.in);
  if ((types & MLX5DV_OBJ_PD) != 0) return owner_device(objects->pd.in);
  return nullptr;
}

template <auto Field>
auto find_import(ibv_device* device) -> std::decay_t<decltype(known_devices.load()->*Field)> try {
  return device != nullptr ? imports_of(device).*Field : Imports(nullptr).*Field;
} catch (const std::bad_alloc&) {
  return nullptr;
}

template <auto Field, class Result, class... Arguments>
Result call_import(Arguments... arguments) {
  const auto function = find_import<Field>(owner_device(arguments...));
  if (function == nullptr) {
    errno = EOPNOTSUPP;
    if constexpr (std::is_same_v<Result, int>) return EOPNOTSUPP;
    return Result();
  }
  ++calls_in_progress;
  const ScopeExit returned([] { --calls_in_progress; });
  return function(arguments...);
}

char* getenv_for_libmlx5(const char* name) {
  const bool overrides = shares_doorbell && name == std::string_view("MLX5_SHUT_UP_BF");
  return overrides ? const_cast<char*>("1") : std::getenv(name);
}

}  // namespace

bool is_libibverbs(const LoadedObject& object) { return verbs_landmark.is_in(object); }

bool is_in_rdma_core(const void* address) {
  return any_object([&](const LoadedObject& object) {
    return object.contains(address) && (is_libibverbs(object) || mlx5_landmark.is_in(object));
  });
}

void prepare_calls_for(ibv_device* device) { imports_of(device); }

bool has_used_a_device() { return known_devices != nullptr; }

bool query_gid_entry(ibv_context* context, std::uint8_t port, std::uint8_t index,
                     ibv_gid_entry& entry) {
  const auto query = find_import<&Imports::query_gid_ex>(context->device);
  return query != nullptr && query(context, port, index, &entry, 0, sizeof entry) == 0;
}

int modify_devx_object(ibv_context* context, mlx5dv_devx_obj* object, const void* command,
                       std::size_t command_bytes, void* reply, std::size_t reply_bytes) {
  const auto modify =
      find_import<&Imports::devx_obj_modify>(context != nullptr ? context->device : nullptr);
  return modify != nullptr ? modify(object, command, command_bytes, reply, reply_bytes)
                           : errno = EOPNOTSUPP;
}

int destroy_devx_object(ibv_context* context, mlx5dv_devx_obj* object) {
  const auto destroy =
      find_import<&Imports::devx_obj_destroy>(context != nullptr ? context->device : nullptr);
  return destroy != nullptr ? destroy(object) : errno = EOPNOTSUPP;
}

}  // namespace loader

const VerbsLibrary& real_verbs() {
#define PERF_SHIM_CALL(name, version) loader::call_import<&VerbsLibrary::name>,
  static constexpr VerbsLibrary library{PERF_SHIM_VERBS(PERF_SHIM_CALL)};
#undef PERF_SHIM_CALL
  return library;
}

const Mlx5Library& real_mlx5dv() {
#define PERF_SHIM_CALL(name, version) loader::call_import<&Mlx5Library::name>,
  static constexpr Mlx5Library library{PERF_SHIM_MLX5DV(PERF_SHIM_CALL)};
#undef PERF_SHIM_CALL
  return library;
}

// libmlx5 takes that from a variable. The environment is other threads' too, so we answer for it.
void share_doorbell_on_this_thread(bool shares) {
  using namespace loader;
  shares_doorbell = shares;
  if (!shares) return;
  for_each_object([](const LoadedObject& object) {
    if (mlx5_landmark.is_in(object))
      object.rebind("getenv", reinterpret_cast<void*>(getenv_for_libmlx5));
  });
}

}  // namespace perf_shim
