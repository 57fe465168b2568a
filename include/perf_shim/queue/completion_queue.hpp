#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "perf_shim/base/biased_lock.hpp"
#include "perf_shim/base/ring.hpp"
#include "perf_shim/queue/headroom.hpp"
#include "perf_shim/queue/queue_pair.hpp"

namespace perf_shim {

// What the progress thread has taken from a CQ: `ours` may be none.
enum class Reaped : std::uint8_t { nothing, ours, applications };

// The QPs that send on one CQ, by number. Each completion looks here, so it does without the
// division and the nodes of a std::unordered_map.
class QpTable {
 public:
  [[nodiscard, gnu::always_inline]] QueuePair* find(std::uint32_t number) const {
    QueuePair* qp = buckets_[number & mask_];
    while (qp != nullptr && qp->number != number) [[unlikely]] qp = qp->next_in_bucket;
    return qp;
  }

  // Throws std::bad_alloc.
  void add(QueuePair& qp) {
    if (2 * size_ >= buckets_.size()) grow();
    link(qp);
    ++size_;
  }

  void remove(const QueuePair& qp) {
    QueuePair** link = &buckets_[qp.number & mask_];
    while (*link != &qp) link = &(*link)->next_in_bucket;
    *link = qp.next_in_bucket;
    --size_;
  }

  [[nodiscard]] bool empty() const { return size_ == 0; }

 private:
  void link(QueuePair& qp) { qp.next_in_bucket = std::exchange(buckets_[qp.number & mask_], &qp); }

  void grow() {
    const auto old = std::exchange(buckets_, std::vector<QueuePair*>(2 * buckets_.size()));
    mask_ = 2 * mask_ + 1;
    for (QueuePair* qp : old) {
      while (qp != nullptr) link(*std::exchange(qp, qp->next_in_bucket));
    }
  }

  std::vector<QueuePair*> buckets_{nullptr};
  std::uint32_t mask_ = 0;
  std::size_t size_ = 0;
};

// The completion filter: the application polls its own completions, in order, and none of ours.
// When we poll on its behalf, its completions wait in a stash. Thread-safe.
//
// While it has no scheduled QP and no stash, a favoured thread may call the provider itself.
class CompletionQueue : Pinned {
 public:
  CompletionQueue(ibv_cq* cq, std::uint32_t asked_entries, const ibv_context_ops& provider,
                  const ProviderTraits& traits, EventRoute* route);

  Headroom& headroom() { return headroom_; }
  [[nodiscard]] const ProviderTraits& traits() const { return traits_; }

  int poll(int capacity, ibv_wc* completions);

  // For the favourite: it polls, and then shows us each completion, or all at once if we watch.
  const decltype(ibv_context_ops::poll_cq) provider_poll;
  [[gnu::always_inline]] void note_passed(const ibv_wc& wc) { free_slots(wc); }
  [[nodiscard]] bool is_watched() const { return headroom_.stopwatch.wants_completions(); }
  void note_watched(std::span<const ibv_wc> completions);

  // For ibv_start_poll and its kin, which show one completion at a time.
  struct Cursor {
    Tag tag;
    BiasedLock lock{tag, this};
    Visitor::Place* place = nullptr;  // null if its user holds the lock
    ibv_wc wc{};
  };
  Cursor& cursor() { return cursor_; }

  // The application reads and arms the CQ by hand, so we never touch it unasked again.
  void expose();
  [[nodiscard]] bool is_exposed() const { return is_exposed_; }

  void reap();
  // Does nothing if the application polls often enough by itself.
  Reaped reap_if_neglected(bool is_spinning);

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
  // A queue of so many entries now completes here, or, if negative, no longer does.
  void note_queue(std::int64_t entries);

  void add(QueuePair& qp);  // throws std::bad_alloc
  // Before the CQ is destroyed, since its tag goes with it. False if a QP still uses it.
  bool close();

  // The provider has reset or destroyed a QP that completes on this CQ, as sender or receiver.
  void forget_work_of(std::uint32_t qp_number, bool destroyed);

 private:
  static constexpr std::uint32_t polls_of_a_busy_loop = 8;
  static constexpr std::int64_t busy_loop_interval_ns = 500_us;
  static constexpr int most_reaped_by_empty_poll = 16;

  struct Stashed {
    ibv_wc wc;
    bool frees_slots;  // when the application gets it
  };

  [[gnu::always_inline]] void free_slots(const ibv_wc& wc) {
    if (is_good_receive(wc)) return;
    QueuePair* qp = senders_.find(wc.qp_num);
    if (qp == nullptr) [[unlikely]]
      return;
    if (wc.status != IBV_WC_SUCCESS) [[unlikely]]
      return qp->slots().fail();
    qp->slots().free_to_next_mark();
  }

  // The first completion after an arming raises its event, which may have been read already.
  void note_arrival() {
    newest_is_unreported_ =
        !std::exchange(reported_one_unseen_, false) && std::exchange(completed_since_armed_, true);
  }

  int take_from_stash(int capacity, ibv_wc* completions);
  int filter(ibv_wc* completions, int count);
  bool translate(ibv_wc& wc, bool is_late);
  void tell_port(bool is_late, const Port* next = nullptr);  // which will be told after it
  void reap_locked(int most = std::numeric_limits<int>::max(), bool is_spinning = false);
  void work_out_headroom();

  QpTable senders_;
  EventRoute* const route_;
  BiasedLock lock_;
  ibv_cq* const cq_;
  const decltype(ibv_context_ops::req_notify_cq) provider_arm_;
  const ProviderTraits traits_;
  // A QP's port hears once of a run of its completions. The last is the one polled most promptly.
  QueuePair* untold_qp_ = nullptr;
  Timing untold_timing_;

  bool has_told_port_ = false;  // since this look at the CQ began
  Ring<Stashed> stash_;
  int stashed_error_ = 0;
  std::uint64_t polls_ = 0;
  std::uint64_t counted_from_polls_ = 0;  // by the progress thread
  std::int64_t counted_from_ns_ = 0;
  std::uint64_t polls_at_news_ = 0;  // when a port last heard from us

  // The application's view of notification.
  bool armed_ = false;
  bool solicited_only_ = false;
  bool completed_since_armed_ = true;
  bool reported_one_unseen_ = false;  // an event was passed on before we polled its completion
  bool may_have_purged_ = false;      // and that completion may never come
  bool newest_is_unreported_ = false;
  std::uint32_t events_owed_ = 0;  // for earlier armings

  std::int64_t asked_entries_;
  std::int64_t queued_entries_ = 0;
  Headroom headroom_;
  Cursor cursor_;
  std::atomic<bool> is_exposed_{false};
};

}  // namespace perf_shim
