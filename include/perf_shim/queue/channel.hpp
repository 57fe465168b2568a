#pragma once

#include <infiniband/verbs.h>
#include <semaphore.h>

#include <map>
#include <mutex>

#include "perf_shim/queue/completion_queue.hpp"
#include "perf_shim/queue/event_route.hpp"

namespace perf_shim {

// The completion channel that the application holds. It raises an event for each one that the
// application would have had without us, and none for our own completions. Thread-safe.
class Channel : Pinned {
  struct Member {
    ibv_cq* cq;
    CompletionQueue* filter;
    int unread_events = 0;
  };
  using Members = std::map<ibv_cq*, Member>;

 public:
  using Membership = Members::node_type;

  // The progress thread calls absorb_events() when its epoll reports this object. Throws.
  Channel(ibv_comp_channel* provider_channel, const EventRoute::Commons& commons);

  ibv_comp_channel* facade() { return &facade_; }
  // Null for one of the provider's.
  static Channel* behind(const ibv_comp_channel* channel);
  [[nodiscard]] ibv_comp_channel* provider_channel() const { return provider_channel_; }
  EventRoute& route() { return route_; }

  // For a CQ that was just created on provider_channel(); `filter` is null if it is not managed.
  void adopt(ibv_cq* cq, CompletionQueue* filter);

  // Before a CQ is destroyed, and after that has failed.
  Membership remove(ibv_cq* cq);
  void restore(Membership membership);
  bool has_cqs();

  int get_event(ibv_cq** cq, void** cq_context);
  void raise_event(ibv_cq* cq);
  void absorb_events();

 private:
  struct Facade : ibv_comp_channel {
    Channel* owner;
  };

  bool only_provider_can_wake();
  bool read_directly(std::unique_lock<std::mutex>& guard, ibv_cq*& event);
  bool await_mailbox(std::unique_lock<std::mutex>& guard);
  ibv_cq* pop_event();
  int filter_event(ibv_cq* cq);
  void push_events(ibv_cq* cq, int count);
  void raise_mailbox();
  void absorb_locked();
  void consider_direct_route();

  ibv_comp_channel* const provider_channel_;
  EventRoute route_;
  Facade facade_;

  std::mutex mutex_;
  Members members_;
  Ring<Member*> unread_;  // each member at most once, so raising an event never allocates
  int sleepers_ = 0;
  // Signals and cancellation interrupt a wait for it as they would a read.
  sem_t wake_ups_{};
  int provider_error_ = 0;
  std::int64_t next_route_check_ns_ = 0;
};

}  // namespace perf_shim
