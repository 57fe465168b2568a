// Finds UCX, and tells from the names of an interface's operations what it is and where they lie.
#include <dlfcn.h>

#include <cstddef>
#include <cstring>

#include "perf_shim/interpose/loader/loader.hpp"
#include "perf_shim/runtime/runtime.hpp"
#include "perf_shim/ucx/hooks.hpp"

namespace perf_shim::ucx {
namespace {

// Of each operation that we replace.
constexpr auto name_endings = std::to_array<std::pair<std::size_t, std::string_view>>({
    {offsetof(Table, put_short), "_ep_put_short"},
    {offsetof(Table, put_bcopy), "_ep_put_bcopy"},
    {offsetof(Table, put_zcopy), "_ep_put_zcopy"},
    {offsetof(Table, get_bcopy), "_ep_get_bcopy"},
    {offsetof(Table, get_zcopy), "_ep_get_zcopy"},
    {offsetof(Table, am_short), "_ep_am_short"},
    {offsetof(Table, am_short_iov), "_ep_am_short_iov"},
    {offsetof(Table, am_bcopy), "_ep_am_bcopy"},
    {offsetof(Table, am_zcopy), "_ep_am_zcopy"},
    {offsetof(Table, atomic_cswap64), "_ep_atomic_cswap64"},
    {offsetof(Table, atomic_cswap32), "_ep_atomic_cswap32"},
    {offsetof(Table, atomic32_post), "_ep_atomic32_post"},
    {offsetof(Table, atomic64_post), "_ep_atomic64_post"},
    {offsetof(Table, atomic32_fetch), "_ep_atomic32_fetch"},
    {offsetof(Table, atomic64_fetch), "_ep_atomic64_fetch"},
    {offsetof(Table, pending_add), "_ep_pending_add"},
    {offsetof(Table, pending_purge), "_ep_pending_purge"},
    {offsetof(Table, flush), "_ep_flush"},
    {offsetof(Table, fence), "_ep_fence"},
    {offsetof(Table, create), "_ep_t_new"},
    {offsetof(Table, destroy), "_ep_t_delete"},
    {offsetof(Table, flush_all), "_iface_flush"},
    {offsetof(Table, fence_all), "_iface_fence"},
    {offsetof(Table, progress), "_progress"},
    {offsetof(Table, arm), "_arm"},
    // UCX does not export `close`, but it and `query` are all that fits between these two.
    {offsetof(Table, queries) + sizeof(void*), "_get_device_address"},
});

// Empty if the function has no exported name.
std::string_view name_at(const Table& table, std::size_t offset) {
  void* function = nullptr;
  std::memcpy(&function, reinterpret_cast<const char*>(&table) + offset, sizeof function);
  Dl_info found{};
  const bool is_named =
      function != nullptr && dladdr(function, &found) != 0 && found.dli_saddr == function;
  return is_named ? found.dli_sname : "";
}

// Wherever its sends lie. All of UCX's tables have begun with more than these.
bool is_rc_mlx5(const Table& table) {
  for (std::size_t slot = 0; slot < 8; ++slot) {
    if (name_at(table, slot * sizeof(void*)).starts_with("uct_rc_mlx5_")) return true;
  }
  return false;
}

bool has_known_layout(const Table& table) {
  return table.accept == nullptr && table.close != nullptr &&
         std::ranges::all_of(name_endings, [&](const auto& entry) {
           return name_at(table, entry.first).ends_with(entry.second);
         });
}

template <class Function>
bool find_beside(const void* function, const char* name, Function& found) {
  loader::for_each_object([&](const loader::LoadedObject& object) {
    if (object.contains(function))
      found = reinterpret_cast<Function>(loader::find_definition(object.map, name).address);
  });
  return found != nullptr;
}

void adopt(Table& table, void* worker, const void* libuct_function) {
  if (!is_rc_mlx5(table)) return;
  Runtime& runtime = Runtime::instance();
  if (runtime.settings.mode == Mode::off || !runtime.settings.schedules_ucx) return;
  Library library{};
  if (!has_known_layout(table) ||
      !find_beside(libuct_function, "uct_worker_progress_register_safe", library.add_callback) ||
      !find_beside(libuct_function, "uct_worker_progress_unregister_safe",
                   library.remove_callback)) {
    return runtime.tally.note_bypass(
        {"this UCX has a table of operations that the shim does not know",
         "PERF_SHIM_UCX=no and PERF_SHIM_PROFILE=ucx, which choose rc_verbs"});
  }
  hook(table, worker, library);
  runtime.tally.note_client(
      "ucx", "its rc_mlx5 transport is scheduled through its table of operations", false);
}

}  // namespace

Status open_interface(const void* caller, void* domain, void* worker, const void* parameters,
                      const void* configuration, Table** opened) {
  using Open = Status (*)(void*, void*, const void*, const void*, Table**);
  void* open = loader::find_next("uct_iface_open", caller);
  if (open == nullptr) return unsupported;
  const Status status =
      reinterpret_cast<Open>(open)(domain, worker, parameters, configuration, opened);
  const CancellationDeferred cancellation_deferred;
  try {
    if (status == ok) adopt(**opened, worker, open);
  } catch (const std::exception&) {
    // Its QPs will be reported as unmanaged.
  }
  return status;
}

}  // namespace perf_shim::ucx
