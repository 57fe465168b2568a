// How a timed workload takes part in a simulation. The preloaded library exports these; a workload
// declares them weak, and finds them null on a real device.
#pragma once

#include <cstdint>

namespace perf_shim::nic {

// Far from any real reading, so that a real timed wait on this clock never ends early.
inline constexpr std::int64_t virtual_epoch_ns = std::int64_t{1} << 60U;

struct Usage {
  std::int64_t cpu_ns;
  std::uint64_t wakeups;
};

}  // namespace perf_shim::nic

extern "C" {

// From here on, clock_gettime and ppoll are virtual in all of the process's threads.
[[gnu::weak, gnu::visibility("default")]] void perf_shim_nic_join(std::int64_t wall_epoch_ns);

// Waits, in real time, until threads that were just started have gone to sleep.
[[gnu::weak, gnu::visibility("default")]] void perf_shim_nic_settle();

// Lets time pass for the work just done. Then, as a polling loop would, waits for a CQE or for
// `until_ns` on the monotonic clock. The caller must hold no lock that another thread wants.
[[gnu::weak, gnu::visibility("default")]] void perf_shim_nic_spin(std::int64_t until_ns);

// The same for a thread that has other work until then, and so notices no CQE.
[[gnu::weak, gnu::visibility("default")]] void perf_shim_nic_work(std::int64_t until_ns);

[[gnu::weak, gnu::visibility("default")]] perf_shim::nic::Usage perf_shim_nic_usage();

// Back to real time, for the process to close its device. The simulation waits for it to exit.
[[gnu::weak, gnu::visibility("default")]] void perf_shim_nic_leave();
}
