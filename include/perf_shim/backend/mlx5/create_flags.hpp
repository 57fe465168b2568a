// The cross-channel QP flags. The kernel takes them only through its older create command, and
// libibverbs masks them, so we add them to the command on its way to the kernel.
#pragma once

#include <cstdint>

#include "perf_shim/base/posix.hpp"

namespace perf_shim::mlx5 {

inline constexpr std::uint32_t cross_channel_flag = 1U << 2U;
inline constexpr std::uint32_t managed_send_flag = 1U << 3U;

using Ioctl = int (*)(int descriptor, unsigned long request, ...);

// In its scope, a QP that this thread creates gets the flags.
class CreateFlagsScope : Pinned {
 public:
  explicit CreateFlagsScope(std::uint32_t flags);
  ~CreateFlagsScope();

  // False if the command never passed us, as on a kernel without the ioctl interface.
  [[nodiscard]] bool applied() const { return applied_; }

 private:
  friend int intercept_ioctl(Ioctl next_ioctl, int descriptor, unsigned long request,
                             void* argument);

  std::uint32_t flags_;
  bool applied_ = false;
};

// Stands in for ioctl(). Outside a CreateFlagsScope it changes nothing.
int intercept_ioctl(Ioctl next_ioctl, int descriptor, unsigned long request, void* argument);

}  // namespace perf_shim::mlx5
