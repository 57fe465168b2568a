// Calls from the shim to rdma-core, which is found at run time so that a process that never uses
// RDMA does not load it on our account. Each goes to the copy of the library that owns its device.
#pragma once

#include <infiniband/verbs.h>

namespace perf_shim {

// How many of this thread's calls from the shim to rdma-core have yet to return.
inline constinit thread_local int calls_in_progress = 0;

// Call it before taking a lock: it waits for any thread in dlopen, which may be calling verbs.
void prepare_calls_for(ibv_device* device);
bool has_used_a_device();

}  // namespace perf_shim
