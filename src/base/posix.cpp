#include "perf_shim/base/posix.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>

#include <atomic>
#include <system_error>

#include "perf_shim/base/clock.hpp"

namespace perf_shim {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

// The mark is the signal for asynchronous I/O, which we never turn on. Inodes would not do: all
// event and epoll descriptors share one.
GuardedDescriptor::GuardedDescriptor(int number) : descriptor_(number) {
  constinit static std::atomic<unsigned> made{0};
  constexpr unsigned marks = 24;
  if (number < 0) return;
  mark_ = SIGRTMAX - static_cast<int>(made++ % marks);
  if (fcntl(number, F_SETSIG, mark_) != 0) mark_ = fcntl(number, F_GETSIG);
}

GuardedDescriptor::~GuardedDescriptor() {
  if (!*this) descriptor_.release();
}

int GuardedDescriptor::get() const {
  return descriptor_ && fcntl(descriptor_.get(), F_GETSIG) == mark_ ? descriptor_.get() : -1;
}

int checked(int result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

std::string error_text(int error) { return std::generic_category().message(error); }

std::uint64_t random_id() {
  std::uint64_t id = 0;
  if (getrandom(&id, sizeof id, GRND_NONBLOCK) == sizeof id) return id;
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  return static_cast<std::uint64_t>(wall_clock_ns() + getpid()) * golden_ratio;
}

}  // namespace perf_shim
