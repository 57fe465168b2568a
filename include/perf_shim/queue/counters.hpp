#pragma once

#include <cstdint>

namespace perf_shim {

// What the log's summary reports; docs/log.md defines each.
struct Counters {
  std::uint64_t requests = 0;
  std::uint64_t split_requests = 0;
  std::uint64_t sub_requests = 0;
  std::uint64_t unscheduled_requests = 0;
  std::uint64_t waits = 0;
  std::uint64_t enables = 0;
  std::uint64_t pauses = 0;
  std::uint64_t resumes = 0;
  std::uint64_t stalls = 0;

  Counters& operator+=(const Counters& other) {
    requests += other.requests;
    split_requests += other.split_requests;
    sub_requests += other.sub_requests;
    unscheduled_requests += other.unscheduled_requests;
    waits += other.waits;
    enables += other.enables;
    pauses += other.pauses;
    resumes += other.resumes;
    stalls += other.stalls;
    return *this;
  }
};

}  // namespace perf_shim
