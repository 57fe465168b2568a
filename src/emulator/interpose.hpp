// For the sources of the preloaded library.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include "protocol.hpp"

#define EXPORT extern "C" [[gnu::visibility("default")]]
#define NEXT(name)                                                                         \
  ([] {                                                                                    \
    static const auto next = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name)); \
    return next;                                                                           \
  }())

namespace perf_shim::nic {

inline Descriptor connect_to_nic() {
  const char* root = std::getenv("SYSFS_PATH");
  const sockaddr_un address = address_under(root != nullptr ? root : "");
  Descriptor nic(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const bool connected =
      connect(nic.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  return connected ? std::move(nic) : Descriptor();
}

}  // namespace perf_shim::nic
