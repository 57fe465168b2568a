// Work that only its own thread may post, such as a UCX endpoint's. The port cannot hand it a
// grant, so it leaves one for the thread to fetch.
#pragma once

#include "perf_shim/queue/queue_pair.hpp"

namespace perf_shim {

// The queues that one thread looks after. It counts their traffic, too.
struct Puller : CountedQp {
  Puller() : CountedQp(Kind::puller) {}

  std::atomic<bool> is_called{false};  // to look at its queues

  // The port's.
  std::size_t pending_queues = 0;
  std::int64_t answered_ns = 0;
};

// It shows the port one request at a time.
struct PulledQueue : Pinned {
  // A shorter piece of a READ could come back inside a CQE.
  static constexpr std::uint64_t least_piece_bytes = 128;

  struct Request {
    Direction direction = Direction::outbound;
    std::uint64_t bytes = 0;  // that have no leave yet
    bool may_cut = false;
    bool is_started = false;
  };
  struct News {
    // In place of the last one. What that had leave for, but did not post, is forfeit.
    std::optional<Request> request;
    bool has_more = false;                     // behind it
    PerDirection<std::uint64_t> posted_bytes;  // with leave, since the queue was made
    PerDirection<std::uint64_t> completed_bytes;
    Timing timing;
  };
  struct Leave {
    std::uint64_t bytes = 0;
    std::uint64_t piece_bytes = 0;
    bool is_timed = false;
    std::int64_t now_ns = 0;  // when it was fetched
  };

  explicit PulledQueue(Puller& its_puller) : puller(its_puller) {}

  Puller& puller;
  std::atomic<bool> has_leave{false};
  std::uint32_t max_reads = 1;

  // The port's, under its lock.
  PerDirection<Flow> flows;
  Request request;
  Leave leave;
  PerDirection<std::uint64_t> granted_bytes;
  PerDirection<std::uint64_t> completed_bytes;
  bool has_more = false;
  bool is_pending = false;
};

}  // namespace perf_shim
