#pragma once

#include <atomic>
#include <mutex>

#include "perf_shim/base/posix.hpp"

namespace perf_shim {

// Who reads the provider's events for one completion channel.
//
// Normally the application does, as it would without us. While completions that it must not see
// can raise events, the route is "mediated": the progress thread reads them, and the application
// sees only the mailbox. Its descriptor is an epoll instance over whichever applies.
class EventRoute : Pinned {
 public:
  // What all of a process's channels share, so that each needs only one descriptor of ours.
  struct Commons {
    Commons();  // throws

    GuardedDescriptor thread_epoll;  // reports a route's key when there are events to read
    GuardedDescriptor always_readable;
  };

  // Throws.
  EventRoute(int provider_descriptor, const Commons& commons, void* thread_key);
  ~EventRoute();

  [[nodiscard]] int application_descriptor() const { return application_epoll_.get(); }

  // Must be called before a hidden completion can occur.
  void mediate() {
    if (!used_.load()) start_mediating();
  }
  [[nodiscard]] bool is_mediated() const { return mediated_.load(); }

  // Ends mediation if nothing has asked for it since the last try and `is_settled()`.
  template <class Predicate>
  void try_direct(Predicate is_settled) {
    const std::lock_guard guard(mutex_);
    if (mediated_ && !used_.exchange(false) && is_settled()) stop_mediating();
  }

  // Brackets a read by the application. False if the route is mediated.
  bool begin_direct_read(bool blocking);
  void end_direct_read();
  bool has_direct_reader();

  // Whether the provider's descriptor is non-blocking and has no reader but us.
  [[nodiscard]] bool thread_may_read() const { return thread_reads_.load(); }

  // Whether the application could see the provider's next event before mediation began.
  bool next_event_was_shown() { return event_was_shown_.exchange(false); }

  // The provider's descriptor has failed, and would wake the thread for ever.
  void abandon_provider();

  // The application's descriptor is readable while events of our own making wait.
  void raise_mailbox();
  void lower_mailbox();

 private:
  void start_mediating();
  void stop_mediating();
  void hand_to_thread();
  void set_blocking(bool blocking);

  const int provider_;
  const int thread_epoll_;
  int mailbox_;
  void* const thread_key_;
  Descriptor application_epoll_;
  Descriptor own_mailbox_;

  std::mutex mutex_;
  std::atomic<bool> used_{false};
  std::atomic<bool> mediated_{false};
  std::atomic<bool> thread_reads_{false};
  std::atomic<bool> event_was_shown_{false};
  int direct_readers_ = 0;
  bool blocking_ = true;
};

}  // namespace perf_shim
