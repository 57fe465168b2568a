#include "perf_shim/queue/event_route.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cerrno>

namespace perf_shim {
namespace {

int watch(int epoll, int operation, int descriptor, bool enabled, void* key = nullptr) {
  // An error is reported even to an empty mask; EPOLLONESHOT makes that once.
  epoll_event event{.events = enabled ? EPOLLIN : EPOLLONESHOT, .data = {.ptr = key}};
  return epoll_ctl(epoll, operation, descriptor, &event);
}

}  // namespace

EventRoute::Commons::Commons()
    : thread_epoll(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create")),
      always_readable(checked(eventfd(1, EFD_CLOEXEC), "eventfd")) {}

// Both watches are added now, so that switching between them cannot fail.
EventRoute::EventRoute(int provider_descriptor, const Commons& commons, void* thread_key)
    : provider_(provider_descriptor),
      thread_epoll_(commons.thread_epoll.get()),
      mailbox_(commons.always_readable.get()),
      thread_key_(thread_key),
      application_epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create")) {
  checked(watch(application_epoll_.get(), EPOLL_CTL_ADD, provider_, true), "epoll_ctl");
  checked(watch(thread_epoll_, EPOLL_CTL_ADD, provider_, false, thread_key_), "epoll_ctl");
}

EventRoute::~EventRoute() { epoll_ctl(thread_epoll_, EPOLL_CTL_DEL, provider_, nullptr); }

void EventRoute::start_mediating() {
  const std::lock_guard guard(mutex_);
  if (!mediated_.exchange(true)) {
    watch(application_epoll_.get(), EPOLL_CTL_MOD, provider_, false);
    const CancellationDeferred cancellation_deferred;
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
  const auto add = [&] { return watch(application_epoll_.get(), EPOLL_CTL_ADD, mailbox_, true); };
  if (add() == 0 || errno == EEXIST || own_mailbox_) return;
  // The kernel lets one file wake only 500 nested epoll instances.
  own_mailbox_ = Descriptor(eventfd(1, EFD_CLOEXEC));
  if (own_mailbox_) mailbox_ = own_mailbox_.get();
  add();
}

void EventRoute::lower_mailbox() {
  epoll_ctl(application_epoll_.get(), EPOLL_CTL_DEL, mailbox_, nullptr);
}

}  // namespace perf_shim
