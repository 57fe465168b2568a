#include "perf_shim/provider/library.hpp"

#include <dlfcn.h>

#include <system_error>

namespace perf_shim {

void* find_symbol(const char* library, const char* name, const char* version) {
  // The handle is never closed, which keeps the library loaded for as long as we point into it.
  void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  void* symbol = dlvsym(RTLD_NEXT, name, version);
  // RTLD_NEXT does not reach a library that was loaded with RTLD_LOCAL.
  if (symbol == nullptr && handle != nullptr) symbol = dlvsym(handle, name, version);
  dlerror();  // a failure of ours is not the application's to find
  return symbol;
}

const VerbsLibrary& real_verbs() {
  static const VerbsLibrary library;
  return library;
}

const Mlx5Library& real_mlx5dv() {
  static const Mlx5Library library;
  return library;
}

ProviderTraits traits_of(const ibv_device_attr& device) {
  constexpr std::uint32_t soft_roce_vendor = 0xffffff;
  constexpr std::uint32_t mellanox_vendor = 0x02c9;
  const bool soft_roce = device.vendor_id == soft_roce_vendor;
  return {.frees_slots_on_ack = soft_roce,
          .purges_completions = !soft_roce,
          .arming_reports_unpolled = !soft_roce,
          .arms_again_before_event_is_read = device.vendor_id != mellanox_vendor,
          .supports_atomics = device.atomic_cap != IBV_ATOMIC_NONE,
          .cursor_shows_send_flags = device.vendor_id != mellanox_vendor,
          .queues_before_ready = soft_roce};
}

ibv_port_attr query_port(ibv_context* context, std::uint8_t port) {
  ibv_port_attr attributes{};
  const int error =
      real_verbs().query_port(context, port, reinterpret_cast<_compat_ibv_port_attr*>(&attributes));
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot query the port");
  return attributes;
}

}  // namespace perf_shim
