// Small owners and guards for operating system resources.
#pragma once

#include <pthread.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <string>
#include <utility>

namespace perf_shim {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// For a descriptor that we keep. The application may close them all and reuse the numbers, so ours
// carries a mark, and is checked for it before each use.
class GuardedDescriptor {
 public:
  GuardedDescriptor() = default;
  explicit GuardedDescriptor(int number);
  GuardedDescriptor(GuardedDescriptor&&) = default;
  GuardedDescriptor& operator=(GuardedDescriptor other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(mark_, other.mark_);
    return *this;
  }
  ~GuardedDescriptor();

  // Negative if it is no longer ours. A system call.
  [[nodiscard]] int get() const;
  explicit operator bool() const { return get() >= 0; }

 private:
  Descriptor descriptor_;
  int mark_ = 0;
};

// A base for objects that others point to.
class Pinned {
 public:
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;

 protected:
  Pinned() = default;
  ~Pinned() = default;
};

// Runs an action when its scope ends, also if the thread is cancelled. Keeps errno.
template <class Action>
class ScopeExit : Pinned {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ~ScopeExit() {
    const int error = errno;
    action_();
    errno = error;
  }

 private:
  Action action_;
};

// Threads started in its scope never take the application's signals.
class SignalsBlocked : Pinned {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

// Keeps pthread_cancel from unwinding through half-changed state.
class CancellationDeferred : Pinned {
 public:
  CancellationDeferred() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
  ~CancellationDeferred() { pthread_setcancelstate(previous_, nullptr); }

 private:
  int previous_ = 0;
};

// Returns `result`, or throws std::system_error with errno if it is negative.
int checked(int result, const char* what);

std::string error_text(int error);

std::uint64_t random_id();

}  // namespace perf_shim
