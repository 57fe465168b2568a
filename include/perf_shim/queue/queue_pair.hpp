#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "perf_shim/base/indexed_set.hpp"
#include "perf_shim/queue/builder.hpp"
#include "perf_shim/queue/send_queue.hpp"

namespace perf_shim {

class CompletionQueue;
class Port;

// Any QP whose traffic counts toward its tenant's class.
struct CountedQp : Pinned {
  enum class Kind : std::uint8_t {
    managed,
    puller,
    unmanaged,
    copies,  // unmanaged too, but none of its requests is long, so its rate says all
  };
  explicit CountedQp(Kind its_kind) : kind(its_kind) {}

  Meter meter;
  std::atomic<Port*> port{nullptr};  // from the first RTS until RESET
  const Kind kind;
  [[nodiscard]] bool is_managed() const { return kind == Kind::managed; }

  // The port's, under its lock.
  SetIndex port_index;
  std::unique_ptr<Classifier> classifier;  // if each QP is classed
};

// A QP that we can schedule.
struct QueuePair : CountedQp {
  QueuePair(std::unique_ptr<Sender> sender, const SendQueue::Shape& shape, const SplitRule& rule,
            Headroom& headroom, CompletionQueue& cq, const Backend& device_backend)
      : CountedQp(Kind::managed),
        provider_post(sender->provider_post()),
        queue(std::move(sender), shape, rule, headroom, meter),
        send_cq(cq),
        backend(device_backend),
        number(queue.sender().qp()->qp_num) {}

  PerDirection<Flow>& flows() { return queue.admission().flows; }
  Slots& slots() { return queue.admission().slots; }

  const PostSend provider_post;
  SendQueue queue;
  std::optional<Builder> builder;  // if the application asked for the ibv_wr_* calls
  CompletionQueue& send_cq;
  const Backend& backend;

  // The CQ's, under its lock.
  const std::uint32_t number;
  QueuePair* next_in_bucket = nullptr;

  // The port's.
  bool is_scheduled = false;
  bool is_pending = false;
  bool holds_memory = false;  // that a quiet QP can do without
  SetIndex tended_index;
};

}  // namespace perf_shim
