#pragma once

#include <atomic>
#include <cstdint>

#include "perf_shim/queue/builder.hpp"
#include "perf_shim/queue/send_queue.hpp"
#include "perf_shim/schedule/activation.hpp"
#include "perf_shim/schedule/window.hpp"

namespace perf_shim {

class CompletionQueue;
class Port;
struct QueuePair;

// One QP's traffic in one direction, as its port last saw it.
struct Flow {
  QueuePair* owner = nullptr;
  Activation<Flow>::Handle place;
  Baseline* baseline = nullptr;
  std::uint64_t lease_bytes = 0;  // its part of the window
  std::uint64_t in_flight_bytes = 0;
  std::uint64_t completed_bytes = 0;
  std::int64_t progress_ns = 0;
  bool has_work = false;
  bool stalled = false;
  bool paused = false;
};

// A managed QP.
struct QueuePair : Pinned {
  QueuePair(std::unique_ptr<Sender> sender, const SendQueue::Shape& shape, Headroom& headroom,
            CompletionQueue& cq, Backend& device_backend)
      : queue(std::move(sender), shape, headroom), send_cq(cq), backend(device_backend) {}

  SendQueue queue;
  std::unique_ptr<Builder> builder;  // if the application asked for the ibv_wr_* calls
  CompletionQueue& send_cq;
  Backend& backend;
  std::atomic<Port*> port{nullptr};  // from the first RTS until RESET

  // The rest belongs to the port, under its lock.
  PerDirection<Flow> flows;
  std::int64_t hand_over_deadline_ns = 0;
  bool is_pending = false;  // has a backlog or an ENABLE outstanding
  bool is_watched = false;
  bool is_active = false;
};

}  // namespace perf_shim
