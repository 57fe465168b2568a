#pragma once

#include <array>
#include <cstdint>

namespace perf_shim {

// Why a request that should have been split was not.
enum class Unsplit : std::uint8_t { send, immediate, out_of_order, no_headroom };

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
  std::uint64_t unmanaged_requests = 0;
  std::uint64_t unmanaged_bytes = 0;
  std::array<std::uint64_t, 4> unsplit_bytes{};  // by reason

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
    unmanaged_requests += other.unmanaged_requests;
    unmanaged_bytes += other.unmanaged_bytes;
    for (std::size_t reason = 0; reason < unsplit_bytes.size(); ++reason) {
      unsplit_bytes[reason] += other.unsplit_bytes[reason];
    }
    return *this;
  }
};

}  // namespace perf_shim
