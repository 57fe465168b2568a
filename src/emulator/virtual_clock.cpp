// The process's side of the virtual clock; part of the preloaded library.
#undef _FORTIFY_SOURCE

#include "virtual_clock.hpp"

#include <dlfcn.h>
#include <link.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <span>
#include <vector>

#include "interpose.hpp"
#include "perf_shim/base/units.hpp"

namespace perf_shim::nic {
namespace {

enum class Phase : std::uint8_t { real, joined, left };

struct Shared {
  std::atomic<Phase> phase{Phase::real};
  std::atomic<std::int64_t> now_ns{0};  // since the epoch
  std::int64_t wall_epoch_ns = 0;
  std::int64_t left_at_real_ns = 0;
  const link_map* shim = nullptr;
  Usage usage{};
  std::mutex mutex;
  std::array<int, 16> sockets{};
  std::size_t socket_count = 0;
};
constinit Shared shared;

constinit thread_local int own_socket = -1;
constinit thread_local bool is_joining_thread = false;
constinit thread_local HostWork work{};  // since its last pause

std::int64_t real_ns() {
  timespec now{};
  NEXT(clock_gettime)(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1_s + now.tv_nsec;
}

// A library's code lies between its start and its dynamic section.
bool is_in_shim(const void* code) {
  return shared.shim != nullptr && reinterpret_cast<std::uintptr_t>(code) > shared.shim->l_addr &&
         code < shared.shim->l_ld;
}

// Returns false if the process has left meanwhile.
bool pause(Pause::Kind kind, std::int64_t until_ns, int watched = -1) {
  if (own_socket < 0) {
    own_socket = connect_to_nic().release();
    const std::lock_guard guard(shared.mutex);
    shared.sockets.at(shared.socket_count++) = own_socket;
    send_message(own_socket, Call{Call::Kind::thread, 0});
  }
  Resumption resumption{};
  Descriptor unused;
  work.has_shim = shared.shim != nullptr;
  const HostWork done = std::exchange(work, {.goes_on = kind == Pause::Kind::catch_up});
  if (!send_message(own_socket, Pause{kind, done, until_ns}, watched) ||
      !receive_message(own_socket, resumption, unused)) {
    return false;
  }
  shared.now_ns = resumption.now_ns;
  shared.usage = {resumption.cpu_ns, resumption.wakeups};
  return true;
}

// Each begins a pass through the shim's scheduler. The job's own thread sees the time that earlier
// ones have taken. A second thread must not, as it would hold up the first for all its chores.
void note_reading_by_shim() {
  if (is_joining_thread && work.scheduler_passes > 0) pause(Pause::Kind::catch_up, 0);
  ++work.scheduler_passes;
}

// The simulator learns that a descriptor is ready through an epoll instance, which we send again
// only when the set changes.
bool sleep_on(std::span<const pollfd> descriptors, std::int64_t timeout_ns) {
  thread_local std::vector<int> last_numbers{-2};
  std::vector<int> numbers;
  for (const pollfd& descriptor : descriptors) numbers.push_back(descriptor.fd);
  Descriptor watched;
  if (std::exchange(last_numbers, numbers) != numbers) {
    watched = Descriptor(epoll_create1(EPOLL_CLOEXEC));
    for (const int number : numbers) {
      epoll_event readable{.events = EPOLLIN};
      epoll_ctl(watched.get(), EPOLL_CTL_ADD, number, &readable);
    }
  }
  return pause(Pause::Kind::sleep, shared.now_ns + timeout_ns, watched.get());
}

bool other_threads_sleep() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string status;
    std::getline(std::ifstream(task.path() / "stat"), status);
    if (task.path().filename() != std::to_string(syscall(SYS_gettid)) &&
        status.find(") S ") == std::string::npos) {
      return false;
    }
  }
  return true;
}

}  // namespace
}  // namespace perf_shim::nic

using namespace perf_shim;
using namespace perf_shim::nic;

void perf_shim_nic_join(std::int64_t wall_epoch_ns) {
  shared.wall_epoch_ns = wall_epoch_ns;
  if (void* shim = dlopen("libperf_shim.so", RTLD_LAZY | RTLD_NOLOAD))
    dlinfo(shim, RTLD_DI_LINKMAP, static_cast<void*>(&shared.shim));
  shared.phase = Phase::joined;
  is_joining_thread = true;
  pause(Pause::Kind::work, 0);
}

void perf_shim_nic_settle() {
  // Twice, because a thread also sleeps for a moment on a lock.
  for (int quiet = 0; quiet < 2; quiet = other_threads_sleep() ? quiet + 1 : 0) usleep(200);
}

void perf_shim_nic_spin(std::int64_t until_ns) {
  pause(Pause::Kind::spin, until_ns - virtual_epoch_ns);
}

void perf_shim_nic_work(std::int64_t until_ns) {
  pause(Pause::Kind::work, until_ns - virtual_epoch_ns);
}

Usage perf_shim_nic_usage() { return shared.usage; }

void perf_shim_nic_leave() {
  shared.left_at_real_ns = real_ns();
  shared.phase = Phase::left;
  const std::lock_guard guard(shared.mutex);
  for (const int socket : std::span(shared.sockets).first(shared.socket_count)) {
    if (socket != own_socket) shutdown(socket, SHUT_RD);
  }
}

EXPORT int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const Phase phase = shared.phase;
  if (phase == Phase::real || (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME)) {
    return NEXT(clock_gettime)(clock, time);
  }
  if (phase == Phase::joined && is_in_shim(__builtin_return_address(0))) note_reading_by_shim();
  std::int64_t now_ns =
      shared.now_ns + (clock == CLOCK_MONOTONIC ? virtual_epoch_ns : shared.wall_epoch_ns);
  if (phase == Phase::left) now_ns += real_ns() - shared.left_at_real_ns;
  *time = {.tv_sec = now_ns / 1_s, .tv_nsec = now_ns % 1_s};
  return 0;
}

EXPORT int ppoll(pollfd* descriptors, nfds_t count, const timespec* timeout, const sigset_t* mask) {
  if (shared.phase != Phase::joined || timeout == nullptr) {
    return NEXT(ppoll)(descriptors, count, timeout, mask);
  }
  const timespec at_once{};
  if (const int ready = NEXT(ppoll)(descriptors, count, &at_once, mask)) {
    // The process's other threads wait while one catches up, which must not go on for ever.
    if (work.goes_on) pause(Pause::Kind::work, 0);
    return ready;
  }
  const std::int64_t timeout_ns = timeout->tv_sec * 1_s + timeout->tv_nsec;
  // Without a timeout the thread stays on the CPU. One such call stands for a loop's idle turns.
  if (timeout_ns == 0) pause(Pause::Kind::spin, shared.now_ns + 1_us);
  if (timeout_ns > 0) sleep_on({descriptors, count}, timeout_ns);
  return NEXT(ppoll)(descriptors, count, &at_once, mask);
}
