// What the scheduler knows of the things that it can hold back.
#pragma once

#include <atomic>
#include <cstdint>

#include "perf_shim/base/indexed_set.hpp"
#include "perf_shim/schedule/activation.hpp"
#include "perf_shim/schedule/horizon.hpp"
#include "perf_shim/schedule/window.hpp"

namespace perf_shim {

class Scheduler;
struct Path;

// A window that a passing QP reads without the port's lock.
using Allowance = std::atomic<std::uint64_t>;

// What belongs to the path to one destination, in one direction.
struct Peer {
  explicit Peer(std::uint64_t first_window_bytes) : allowance(first_window_bytes) {}

  Baseline baseline;
  // The best recent window of its flows, with which a new one begins.
  Allowance allowance;
  std::int64_t allowance_expiry_ns = 0;
};

// One QP's traffic in one direction.
struct Flow {
  // As its owner reports it.
  struct Progress {
    std::uint64_t in_flight_bytes = 0;  // whose end we will hear of
    std::uint64_t completed_bytes = 0;
    bool has_work = false;  // that a grant would move

    [[nodiscard]] bool is_busy() const { return has_work || in_flight_bytes > 0; }
    bool operator==(const Progress&) const = default;
  };

  // Its own window, or its peer's until it has been measured. Null while it has no port.
  std::atomic<const Allowance*> allowance{nullptr};
  void* owner = nullptr;
  bool is_pulled = false;  // says what the owner is
  bool may_move = false;   // to another path
  Scheduler* scheduler = nullptr;

  // The rest is the scheduler's.
  Progress progress;
  std::int64_t progress_ns = 0;
  Peer* peer = nullptr;
  Path* path = nullptr;  // under a fabric target
  Allowance own_allowance{0};
  Horizon horizon;
  Activation<Flow>::Handle place;
  std::uint64_t charged_bytes = 0;  // to the port's window
  SetIndex charged_index;
  SetIndex light_index;
  bool is_ready = false;  // in line to use its own window
  bool is_slow = false;   // what holds it up is not the port
  bool is_paused = false;
};

// Leave for one flow to post.
struct Grant {
  Direction direction;
  std::uint64_t room_bytes;  // stop once this much is posted
  std::uint64_t window_bytes;
  std::uint64_t path_bytes;   // the part of the window that the rate depends on
  std::uint64_t whole_bytes;  // split only a request above this size
  std::uint64_t piece_bytes;
  bool may_grow;                // the pieces, if the window needs that
  std::uint64_t signal_bytes;   // between two completions
  double pace_bytes_per_ns;     // at which the NIC is to space the pieces; zero: not at all
  std::uint64_t unpaced_bytes;  // that went out of turn, and take their part of it
  bool needs_pace;              // even one that costs much
  std::uint32_t lane;           // the same for all flows that share that pace
  std::int64_t now_ns;          // zero: take no delay samples
  std::uint32_t refills;        // pieces that it may replace as they complete, without asking
};

// What the completion of a granted piece tells.
struct Timing {
  std::int64_t posted_ns = 0;              // zero: nothing
  std::uint32_t held_ns = 0;               // by a gap in its own send queue
  std::uint32_t flow_delivered_bytes = 0;  // while it was in flight
  std::uint32_t retired_bytes = 0;         // by this completion
  Direction direction = Direction::outbound;
  bool was_relayed = false;  // to an application that sleeps
};

// What a flow made of a grant.
struct Issued {
  std::uint64_t bytes = 0;            // that it is charged, earlier refills included
  std::uint64_t oversized_bytes = 0;  // of those, in requests that are many pieces long but whole
  bool had_gaps = false;
  bool was_blocked = false;  // for lack of slots
};

}  // namespace perf_shim
