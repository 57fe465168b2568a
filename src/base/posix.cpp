#include "perf_shim/base/posix.hpp"

#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "perf_shim/base/clock.hpp"

namespace perf_shim {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

CancellationDeferred::CancellationDeferred() {
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_);
}

CancellationDeferred::~CancellationDeferred() { pthread_setcancelstate(previous_, nullptr); }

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
