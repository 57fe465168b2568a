#include "perf_shim/interpose/imports.hpp"

#include <array>
#include <atomic>
#include <cstdlib>
#include <new>

#include "perf_shim/backend/provider.hpp"
#include "perf_shim/base/scope_exit.hpp"
#include "perf_shim/interpose/loader/rdma_core.hpp"

namespace perf_shim {
namespace {

// One copy of rdma-core. All its functions are found at once: a later lookup might be made under a
// lock of ours, and wait for a thread in dlopen whose constructor calls verbs.
struct Imports : VerbsLibrary, Mlx5Library {
  explicit Imports(ibv_device* owned) : device(owned) {
    const loader::RdmaCore libraries(device);
    const auto find = [&]<class Function>(Function& function, const char* name,
                                          const char* version) {
      function = reinterpret_cast<Function>(libraries.find(name, version));
    };
#define PERF_SHIM_FIND(name, version) find(VerbsLibrary::name, "ibv_" #name, "IBVERBS_" version);
    PERF_SHIM_VERBS(PERF_SHIM_FIND)
#undef PERF_SHIM_FIND
#define PERF_SHIM_FIND(name, version) find(Mlx5Library::name, "mlx5dv_" #name, "MLX5_" version);
    PERF_SHIM_MLX5DV(PERF_SHIM_FIND)
#undef PERF_SHIM_FIND
  }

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

const VerbsLibrary& real_verbs() {
#define PERF_SHIM_CALL(name, version) call_import<&VerbsLibrary::name>,
  static constexpr VerbsLibrary library{PERF_SHIM_VERBS(PERF_SHIM_CALL)};
#undef PERF_SHIM_CALL
  return library;
}

const Mlx5Library& real_mlx5dv() {
#define PERF_SHIM_CALL(name, version) call_import<&Mlx5Library::name>,
  static constexpr Mlx5Library library{PERF_SHIM_MLX5DV(PERF_SHIM_CALL)};
#undef PERF_SHIM_CALL
  return library;
}

// libmlx5 takes that from a variable. The environment is other threads' too, so we answer for it.
void share_doorbell_on_this_thread(bool shares) {
  shares_doorbell = shares;
  if (!shares) return;
  loader::for_each_object([](const loader::LoadedObject& object) {
    void** slot = loader::is_libmlx5(object) ? object.slot_of("getenv") : nullptr;
    if (slot != nullptr) object.rebind(slot, reinterpret_cast<void*>(getenv_for_libmlx5));
  });
}

void prepare_calls_for(ibv_device* device) { imports_of(device); }

bool has_used_a_device() { return known_devices != nullptr; }

}  // namespace perf_shim
