// The cross-channel QP flags. The kernel takes them only through its older create command, and
// libibverbs masks them, so we add them to the command on its way to the kernel.
#pragma once

#include <cstdint>

namespace perf_shim::mlx5 {

inline constexpr std::uint32_t cross_channel_flag = 1U << 2U;
inline constexpr std::uint32_t managed_send_flag = 1U << 3U;

using Ioctl = int (*)(int descriptor, unsigned long request, ...);

// While there are any, a QP that this thread creates gets them.
struct AddedFlags {
  std::uint32_t flags = 0;
  bool were_applied = false;  // not on a kernel without the ioctl interface
};
inline constinit thread_local AddedFlags added_flags;

// Stands in for ioctl(). Without added flags it changes nothing.
int intercept_ioctl(Ioctl next_ioctl, int descriptor, unsigned long request, void* argument);

}  // namespace perf_shim::mlx5
