// Verbs lets any thread use any object, but most objects are used by one. That thread gets in with
// plain loads and stores; another must first take the privilege away, with a system call.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

#include "perf_shim/base/lock.hpp"
#include "perf_shim/base/posix.hpp"

namespace perf_shim {

// What one thread is inside of. These can nest, so each has a place of its own.
struct alignas(64) Visitor {
  using Place = std::atomic<void*>;

  Place batch{};             // from ibv_wr_start to its end
  Place call{};              // a post or a poll
  Place cursor{};            // from ibv_start_poll to its end
  void* argument = nullptr;  // of the call; it spares the saving of a register
  std::atomic<pid_t> thread{0};

  template <class Object>
  [[nodiscard]] Object* called() const {
    return static_cast<Object*>(call.load(std::memory_order_relaxed));
  }
  static void leave(Place& place) { place.store(nullptr, std::memory_order_release); }
};

// Threads share this one until they first take a lock. It is never favoured.
inline constinit Visitor stranger;
inline constinit thread_local Visitor* this_visitor = &stranger;

// Leads from one of the provider's objects to ours in one load, however many there are.
struct [[gnu::may_alias]] Tag {
  // For `identity`, as given to its lock. Even if this fails, the caller must leave the place.
  [[gnu::always_inline]] bool enter(void* identity, Visitor& visitor, Visitor::Place& place) const {
    place.store(identity, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return glance(favourite) == &visitor;
  }

  // For a place that the thread may be in already, for another object. Null if it fails.
  // Another thread may be the one to leave it.
  [[gnu::always_inline]] Visitor::Place* enter_if_vacant(void* identity,
                                                         Visitor::Place Visitor::*which) const {
    Visitor& visitor = *this_visitor;
    Visitor::Place& place = visitor.*which;
    if (glance(place) != nullptr) [[unlikely]]
      return nullptr;
    if (enter(identity, visitor, place)) [[likely]]
      return &place;
    Visitor::leave(place);
    return nullptr;
  }

  std::atomic<Visitor*> favourite{};
  void* object = nullptr;
};

// A context, a CQ and a QP each have a plain mutex, which starts as zeros. The C library uses these
// two of its words only in robust mutexes.
Tag& tag_of(auto* verbs_object) {
  static_assert(sizeof(Tag) == sizeof verbs_object->mutex.__data.__list);
  return reinterpret_cast<Tag&>(verbs_object->mutex.__data.__list);
}

class BiasedLock : Pinned {
 public:
  // Until this has worked, no thread is favoured. It can take milliseconds.
  static void prepare_process();
  // Gives the calling thread a Visitor of its own, as the first lock() does.
  static void introduce_caller();

  BiasedLock(Tag& tag, void* identity) : tag_(tag), identity_(identity) {}

  void lock() {
    mutex_.lock();
    if (last_ != this_visitor) [[unlikely]]
      change_hands();
  }
  void unlock() { mutex_.unlock(); }

  // Does not keep the favourite out, so it guards only what that never touches.
  Lock& mutex() { return mutex_; }

  // Both need the lock. Threads that take turns are made to wait ever longer for the favour.
  void favour_caller();
  void favour_nobody() {
    if (std::exchange(is_biased_, false)) tag_.favourite.store(nullptr, std::memory_order_relaxed);
  }

 private:
  void change_hands();

  Lock mutex_;
  bool is_biased_ = false;  // toward `last_`
  std::uint8_t revocations_ = 0;
  std::uint32_t requests_ = 0;  // for the favour, in a row
  Visitor* last_ = nullptr;
  Tag& tag_;
  void* const identity_;
};

}  // namespace perf_shim
