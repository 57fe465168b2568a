#include "perf_shim/queue/event_route.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>

namespace perf_shim {
namespace {

int watch(int epoll, int operation, int descriptor, bool enabled, void* key = nullptr) {
  // An error is reported even to an empty mask; EPOLLONESHOT makes that once.
  epoll_event event{.events = enabled ? EPOLLIN : EPOLLONESHOT, .data = {.ptr = key}};
  return epoll_ctl(epoll, operation, descriptor, &event);
}

}  // namespace

// Both watches are added now, so that switching between them cannot fail.
EventRoute::EventRoute(int provider_descriptor, int thread_epoll, void* thread_key)
    : provider_(provider_descriptor),
      thread_epoll_(thread_epoll),
      thread_key_(thread_key),
      application_epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create")) {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  mailbox_in_ = Descriptor(ends[0]);
  mailbox_out_ = Descriptor(ends[1]);
  checked(watch(application_epoll_.get(), EPOLL_CTL_ADD, mailbox_out_.get(), true), "epoll_ctl");
  checked(watch(application_epoll_.get(), EPOLL_CTL_ADD, provider_, true), "epoll_ctl");
  checked(watch(thread_epoll_, EPOLL_CTL_ADD, provider_, false, thread_key_), "epoll_ctl");
}

EventRoute::~EventRoute() { epoll_ctl(thread_epoll_, EPOLL_CTL_DEL, provider_, nullptr); }

void EventRoute::start_mediating() {
  const std::lock_guard guard(mutex_);
  if (!mediated_.exchange(true)) {
    watch(application_epoll_.get(), EPOLL_CTL_MOD, provider_, false);
    pollfd pending{provider_, POLLIN, 0};
    event_was_shown_ = poll(&pending, 1, 0) == 1;
    // A reader that is already asleep serves until its next event, and then hands over.
    if (direct_readers_ == 0) hand_to_thread();
  }
  used_ = true;
}

void EventRoute::hand_to_thread() {
  set_blocking(false);
  thread_reads_ = true;
  watch(thread_epoll_, EPOLL_CTL_MOD, provider_, true, thread_key_);
}

void EventRoute::stop_mediating() {
  mediated_ = thread_reads_ = false;
  watch(thread_epoll_, EPOLL_CTL_MOD, provider_, false, thread_key_);
  watch(application_epoll_.get(), EPOLL_CTL_MOD, provider_, true);
}

bool EventRoute::begin_direct_read(bool blocking) {
  const std::lock_guard guard(mutex_);
  if (mediated_) return false;
  set_blocking(blocking);
  ++direct_readers_;
  return true;
}

void EventRoute::end_direct_read() {
  const std::lock_guard guard(mutex_);
  if (--direct_readers_ == 0 && mediated_) hand_to_thread();
}

bool EventRoute::has_direct_reader() {
  const std::lock_guard guard(mutex_);
  return direct_readers_ > 0;
}

void EventRoute::abandon_provider() {
  watch(thread_epoll_, EPOLL_CTL_MOD, provider_, false, thread_key_);
}

void EventRoute::set_blocking(bool blocking) {
  if (std::exchange(blocking_, blocking) != blocking) {
    fcntl(provider_, F_SETFL, blocking ? 0 : O_NONBLOCK);
  }
}

void EventRoute::raise_mailbox() {
  const char token = 0;
  send(mailbox_in_.get(), &token, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void EventRoute::lower_mailbox() {
  char token = 0;
  recv(mailbox_out_.get(), &token, 1, MSG_DONTWAIT);
}

bool EventRoute::await_mailbox() {
  char token = 0;
  return recv(mailbox_out_.get(), &token, 1, MSG_PEEK) == 1;
}

}  // namespace perf_shim
