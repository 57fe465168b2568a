#pragma once

#include <cassert>

// Only a checked build, as the tests make, ever stops the job.
#ifdef PERF_SHIM_CHECKED
#define PERF_SHIM_INVARIANT(condition) assert(condition)
#else
#define PERF_SHIM_INVARIANT(condition) static_cast<void>(sizeof(condition))
#endif
