#pragma once

#include <cstddef>
#include <cstdint>

namespace client {

// The start of version 12 of the table through which NCCL calls a network transport. NCCL's
// packages do not install its header. Each function returns 0 on success.
struct NcclNet {
  using Logger = void (*)(int level, unsigned long subsystem, const char* file, int line,
                          const char* format, ...);

  static constexpr int handle_bytes = 128;
  static constexpr int host_memory = 1;
  static constexpr int warning_level = 2;

  const char* name;
  int (*init)(void** context, std::uint64_t communicator, int* traffic_class, Logger logger,
              void* profiler);
  int (*devices)(int* count);
  void* get_properties;
  int (*listen)(void* context, int device, void* handle, void** listener);
  // These two leave the connection null until it is made, and are then called again.
  int (*connect)(void* context, int device, void* handle, void** connection, void** offload);
  int (*accept)(void* listener, void** connection, void** offload);
  int (*register_memory)(void* connection, void* data, std::size_t bytes, int type, void** region);
  void* register_dma_buffer;
  int (*deregister_memory)(void* connection, void* region);
  int (*isend)(void* connection, void* data, std::size_t bytes, int tag, void* region,
               void* profiler, void** request);
  int (*irecv)(void* connection, int count, void** data, std::size_t* bytes, int* tags,
               void** regions, void** profilers, void** request);
  void* iflush;
  int (*test)(void* request, int* is_done, int* bytes);
  int (*close_send)(void* connection);
  int (*close_receive)(void* connection);
  int (*close_listen)(void* listener);
};

}  // namespace client
