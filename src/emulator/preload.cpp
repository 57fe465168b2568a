// Preloaded into emulated processes. It stands in for the kernel's end of the few libc calls by
// which rdma-core reaches a device.
#undef _FILE_OFFSET_BITS  // it would rename the functions that we define
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdlib>
#include <mutex>
#include <string>

#include "interpose.hpp"

namespace perf_shim::nic {
namespace {

bool is_device_path(const char* path) {
  return path != nullptr && std::string_view(path) == "/dev/infiniband/uverbs0";
}

// NCCL reads a GID's type from the real sysfs, whatever SYSFS_PATH says. Empty for any other path.
std::string path_in_our_sysfs(const char* path) {
  constexpr std::string_view sysfs = "/sys";
  if (path == nullptr || !std::string_view(path).starts_with("/sys/class/infiniband/mlx5_0/"))
    return {};
  const char* root = std::getenv("SYSFS_PATH");
  return root != nullptr ? root + std::string(path + sysfs.size()) : "";
}

bool is_device(int descriptor) {
  const int saved_errno = errno;
  sockaddr_un peer{};
  socklen_t size = sizeof peer - 1;
  const bool ours = getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
                    peer.sun_family == AF_UNIX &&
                    std::string_view(&peer.sun_path[0]).ends_with(socket_name);
  errno = saved_errno;
  return ours;
}

int describe_device(struct stat* status) {
  *status = {};
  status->st_mode = S_IFCHR | 0666;
  status->st_rdev = makedev(device_major, device_minor);
  return 0;
}

int fail_with(int error) {
  errno = error;
  return -1;
}

int call(int device, Call request, int attachment, Descriptor& received) {
  constinit static std::mutex mutex;
  const CancellationDeferred cancellation_deferred;
  const std::lock_guard guard(mutex);
  Answer answer{};
  if (!send_message(device, request, attachment) || !receive_message(device, answer, received)) {
    return fail_with(EIO);
  }
  if (answer.descriptor_address != 0) {
    const int number = received.release();
    std::memcpy(reinterpret_cast<void*>(answer.descriptor_address), &number, sizeof number);
    send_message(device, Call{Call::Kind::installed, static_cast<std::uint64_t>(number)});
  }
  return answer.error == 0 ? 0 : fail_with(static_cast<int>(answer.error));
}

// Lending our own /proc entry spares the NIC any need for ptrace rights.
int open_device() {
  Descriptor device = connect_to_nic();
  const Descriptor memory(openat(AT_FDCWD, "/proc/self/mem", O_RDWR | O_CLOEXEC));
  Descriptor unused;
  if (!memory || !device || call(device.get(), {Call::Kind::open, 0}, memory.get(), unused) != 0) {
    return -1;
  }
  return device.release();
}

bool maps_device(int flags, int descriptor) {
  return (flags & MAP_ANONYMOUS) == 0 && is_device(descriptor);
}

void* map(void* address, size_t size, int protection, int flags, int descriptor,
          off_t offset) noexcept {
  Descriptor doorbells;
  if (maps_device(flags, descriptor)) {
    if (call(descriptor, {Call::Kind::map, 0}, -1, doorbells) != 0) return MAP_FAILED;
    descriptor = doorbells.get();
  }
  return NEXT(mmap)(address, size, protection, flags, descriptor, offset);
}

}  // namespace
}  // namespace perf_shim::nic

namespace nic = perf_shim::nic;

EXPORT int open(const char* path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(arguments, mode_t) : 0;
  va_end(arguments);
  if (nic::is_device_path(path)) return nic::open_device();
  const std::string ours = nic::path_in_our_sysfs(path);
  return NEXT(open)(ours.empty() ? path : ours.c_str(), flags, mode);
}

EXPORT int access(const char* path, int mode) noexcept {
  return nic::is_device_path(path) ? 0 : NEXT(access)(path, mode);
}

// Through fstatat, since glibc before 2.33 has no next stat or fstat.
EXPORT int stat(const char* path, struct stat* status) noexcept {
  return nic::is_device_path(path) ? nic::describe_device(status)
                                   : fstatat(AT_FDCWD, path, status, 0);
}

EXPORT int fstat(int descriptor, struct stat* status) noexcept {
  const int result = fstatat(descriptor, "", status, AT_EMPTY_PATH);
  const bool ours = result == 0 && S_ISSOCK(status->st_mode) && nic::is_device(descriptor);
  return ours ? nic::describe_device(status) : result;
}

// What libraries call that were built against glibc before 2.33.
// NOLINTBEGIN(readability-identifier-naming)
EXPORT int __xstat(int /*version*/, const char* path, struct stat* status) noexcept {
  return stat(path, status);
}
EXPORT int __fxstat(int /*version*/, int descriptor, struct stat* status) noexcept {
  return fstat(descriptor, status);
}
// NOLINTEND(readability-identifier-naming)

// With RDMA netlink, libibverbs would list the host's devices and never look at our sysfs tree.
EXPORT int socket(int domain, int type, int protocol) noexcept {
  if (domain == AF_NETLINK && protocol == NETLINK_RDMA) return nic::fail_with(EPROTONOSUPPORT);
  return NEXT(socket)(domain, type, protocol);
}

EXPORT int ioctl(int descriptor, unsigned long request, ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  if (request != RDMA_VERBS_IOCTL || !nic::is_device(descriptor)) {
    return NEXT(ioctl)(descriptor, request, argument);
  }
  perf_shim::Descriptor received;
  return nic::call(descriptor, {nic::Call::Kind::ioctl, reinterpret_cast<std::uintptr_t>(argument)},
                   -1, received);
}

// NOLINTBEGIN(readability-identifier-naming)
// UCX overwrites the mmap that dlsym finds with a jump to its own, which knows no NIC. So calls
// from other libraries come to a second one, which dlsym does not find.
EXPORT [[gnu::noinline]] void* _found_mmap(void* address, size_t size, int protection, int flags,
                                           int descriptor, off_t offset) noexcept {
  return nic::map(address, size, protection, flags, descriptor, offset);
}
EXPORT void* _bound_mmap(void* address, size_t size, int protection, int flags, int descriptor,
                         off_t offset) noexcept {
  return (nic::maps_device(flags, descriptor) ? nic::map : _found_mmap)(address, size, protection,
                                                                        flags, descriptor, offset);
}
asm(".symver _found_mmap, mmap@@PERF_SHIM_NIC");
#ifdef __aarch64__
asm(".symver _bound_mmap, mmap@GLIBC_2.17");
#else
asm(".symver _bound_mmap, mmap@GLIBC_2.2.5");
#endif
// NOLINTEND(readability-identifier-naming)
