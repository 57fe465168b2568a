#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <unordered_map>

#include "perf_shim/base/lock.hpp"
#include "perf_shim/base/ring.hpp"
#include "perf_shim/queue/headroom.hpp"
#include "perf_shim/queue/queue_pair.hpp"

namespace perf_shim {

// The completion filter: the application polls its own completions, in order, and none of ours.
// When we poll on its behalf, its completions wait in a stash. Thread-safe.
class CompletionQueue : Pinned {
 public:
  CompletionQueue(ibv_cq* cq, const ibv_context_ops& provider, const ProviderTraits& traits,
                  EventRoute* route);

  Headroom& headroom() { return headroom_; }

  [[nodiscard]] ibv_cq* cq() const { return cq_; }
  [[nodiscard]] const ProviderTraits& traits() const { return traits_; }

  // Inline, because most polls find nothing.
  int poll(int capacity, ibv_wc* completions) {
    if (!lock_.try_lock()) [[unlikely]]
      return lock_and_poll(capacity, completions);
    ++polls_;
    if (has_stashed_) [[unlikely]]
      return poll_stash_and_unlock(capacity, completions);
    // Kept in the object, which spares this function the saving of two registers.
    caller_ = {capacity, completions};
    if (const int polled = provider_poll_(cq_, capacity, completions); polled != 0) {
      return filter_and_unlock(caller_.first, caller_.second, 0, polled);
    }
    lock_.unlock();
    return 0;
  }

  // For ibv_start_poll and its kin, which show one completion at a time.
  struct Cursor {
    Lock lock;
    ibv_wc wc{};
  };
  Cursor& cursor() { return cursor_; }

  // The application reads and arms the CQ by hand, so we never touch it unasked again.
  void expose();
  [[nodiscard]] bool is_exposed() const { return is_exposed_; }

  void reap();
  // Returns false, and does nothing, if the application polls often enough by itself.
  bool reap_if_neglected();

  struct Armed {
    int error;
    bool raises_event;  // now, for a completion in the stash
  };
  Armed arm(int solicited_only);

  // The provider has raised an event. Returns how many the application is to get for it.
  int filter_event();

  // Whether arm() could raise an event before the provider raises one.
  bool may_raise_event_itself();

  int resize(int entries);

  void add(QueuePair& qp);
  bool has_senders();

  // The provider has reset or destroyed a QP that completes on this CQ, as sender or receiver.
  void forget_work_of(std::uint32_t qp_number, bool destroyed);

 private:
  struct Stashed {
    ibv_wc wc;
    QueuePair* sender;  // whose slots it frees
    std::uint32_t retired_requests;
  };

  int lock_and_poll(int capacity, ibv_wc* completions);
  int poll_stash_and_unlock(int capacity, ibv_wc* completions);
  int filter_and_unlock(int capacity, ibv_wc* completions, int count, int polled);
  int filter(ibv_wc* completions, int count);
  bool translate(ibv_wc& wc, Stashed* stashed);
  void tell_port(bool is_late);
  void reap_locked();

  Lock lock_;
  ibv_cq* const cq_;
  const decltype(ibv_context_ops::poll_cq) provider_poll_;
  const decltype(ibv_context_ops::req_notify_cq) provider_arm_;
  const ProviderTraits traits_;
  EventRoute* const route_;
  // A QP's port hears once of a run of its completions. The last is the one polled most promptly.
  QueuePair* untold_qp_ = nullptr;
  SendQueue::Timing untold_timing_;
  Ring<Stashed> stash_;
  int stashed_error_ = 0;
  std::pair<int, ibv_wc*> caller_;
  bool has_stashed_ = false;                               // either of them, perhaps
  std::uint64_t polls_ = 0;                                // since the last sweep
  std::unordered_map<std::uint32_t, QueuePair*> senders_;  // by QP number

  // The application's view of notification.
  bool armed_ = false;
  bool solicited_only_ = false;
  bool completed_since_armed_ = true;
  bool reported_one_unseen_ = false;  // an event was passed on before we polled its completion
  bool newest_is_unreported_ = false;
  std::uint32_t events_owed_ = 0;  // for earlier armings

  Headroom headroom_;
  Cursor cursor_;
  std::atomic<bool> is_exposed_{false};
};

}  // namespace perf_shim
