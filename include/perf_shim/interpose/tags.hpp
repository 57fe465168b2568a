// From the provider's objects, which the application keeps, to ours. Null where we have none.
#pragma once

#include <infiniband/verbs.h>

#include "perf_shim/queue/completion_queue.hpp"
#include "perf_shim/queue/port.hpp"

namespace perf_shim {

class Device;

// A QP that we can never schedule. Its requests still count toward its tenant's class; a few may be
// missed if threads post at once.
struct UnmanagedQp : CountedQp {
  explicit UnmanagedQp(std::uint32_t sges) : CountedQp(false), max_sges(std::max(sges, 1U)) {}

  void count(Direction direction, std::uint64_t length) {
    Port* known = port.load(std::memory_order_acquire);
    if (known == nullptr) return;
    known->limits().note_traffic();
    meter.count_request(direction, length, 0);
    if (length < small_request_bytes) return;
    meter.totals.large_bytes[direction] += length;
    meter.totals.counters.large_bytes += length;
    meter.totals.counters.count_unsplit(Unsplit::unmanaged, length);
  }

  const std::uint32_t max_sges;  // that the application asked for

  ibv_qp_ex provider{};  // its function pointers, if the QP has the ibv_wr_* calls
  Direction next_direction = Direction::outbound;  // of the request being built
};

inline Device* device_of(ibv_context* context) {
  return static_cast<Device*>(tag_of(context).object);
}

inline CompletionQueue* filter_of(ibv_cq* cq) {
  return cq != nullptr ? static_cast<CompletionQueue*>(tag_of(cq).object) : nullptr;
}

inline CountedQp* counted_of(ibv_qp* qp) { return static_cast<CountedQp*>(tag_of(qp).object); }

inline QueuePair* pair_of(ibv_qp* qp) {
  CountedQp* counted = counted_of(qp);
  return counted != nullptr && counted->is_managed ? static_cast<QueuePair*>(counted) : nullptr;
}

// For an object that is known to have one.
template <class Ours>
Ours& behind(auto* verbs_object) {
  return *static_cast<Ours*>(tag_of(verbs_object).object);
}

}  // namespace perf_shim
