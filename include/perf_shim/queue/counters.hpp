#pragma once

#include <array>
#include <cstdint>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// Why a request must stay whole.
enum class Unsplit : std::uint8_t {
  send,
  immediate,
  immediate_by_setting,
  immediate_of_nccl_by_id,
  immediate_of_plugin,
  out_of_order,
  in_order,
  no_headroom,
  unmanaged,
};
inline constexpr std::size_t unsplit_reasons = static_cast<std::size_t>(Unsplit::unmanaged) + 1;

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
  std::array<std::uint64_t, unsplit_reasons> unsplit_bytes{};
  // These two only lead to warnings.
  std::uint64_t large_bytes = 0;           // as they are posted
  std::uint64_t misreported_requests = 0;  // may be split although their receiver reads the length

  // A shorter request is no more than a piece anyway.
  void count_unsplit(Unsplit reason, std::uint64_t length) {
    if (length > light_window_bytes) unsplit_bytes[static_cast<std::size_t>(reason)] += length;
  }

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
    large_bytes += other.large_bytes;
    misreported_requests += other.misreported_requests;
    for (std::size_t reason = 0; reason < unsplit_bytes.size(); ++reason) {
      unsplit_bytes[reason] += other.unsplit_bytes[reason];
    }
    return *this;
  }
};

}  // namespace perf_shim
