#pragma once

#include <cstdint>

#include "perf_shim/base/units.hpp"
#include "random.hpp"

namespace perf_shim::nic {

// The times at which none of a process's threads runs, as under interrupts or a hypervisor. They
// depend on the seed alone, so that runs with and without the shim meet the same ones.
class Stalls {
 public:
  explicit Stalls(std::uint64_t seed) : random_(seed) {}

  // The first moment from `time_ns` on at which the process can run. Time must not go back.
  double next_running_ns(double time_ns) {
    while (end_ns_ <= time_ns) {
      begin_ns_ += draw_between(random_, 500_us, 1500_us);
      end_ns_ = begin_ns_ + draw_between(random_, 20_us, 100_us);
    }
    return time_ns >= begin_ns_ ? end_ns_ : time_ns;
  }

 private:
  std::mt19937_64 random_;
  double begin_ns_ = 0;
  double end_ns_ = 0;
};

}  // namespace perf_shim::nic
