// For programs that use the back end without the library, whose export does this. Without it, QPs
// cannot get the cross-channel flags.
#include <sys/ioctl.h>

#include <cstdarg>

#include "perf_shim/backend/mlx5/raw_queue.hpp"
#include "perf_shim/interpose/loader/loader.hpp"

extern "C" int ioctl(int fd, unsigned long request, ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  return perf_shim::mlx5::intercept_ioctl(perf_shim::loader::next_ioctl(), fd, request, argument);
}
