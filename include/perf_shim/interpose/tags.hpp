// From the provider's objects, which the application keeps, to ours. Null where we have none.
#pragma once

#include <infiniband/verbs.h>

#include "perf_shim/queue/completion_queue.hpp"

namespace perf_shim {

class Device;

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
