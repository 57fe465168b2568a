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
  no_backstop,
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

  // Calls `combine` with each field of all of them.
  static void zip(auto combine, auto&... all) {
    for (const auto field :
         {&Counters::requests, &Counters::split_requests, &Counters::sub_requests,
          &Counters::unscheduled_requests, &Counters::waits, &Counters::enables, &Counters::pauses,
          &Counters::resumes, &Counters::stalls, &Counters::unmanaged_requests,
          &Counters::unmanaged_bytes, &Counters::large_bytes, &Counters::misreported_requests}) {
      combine(all.*field...);
    }
    for (std::size_t reason = 0; reason < unsplit_reasons; ++reason)
      combine(all.unsplit_bytes[reason]...);
  }

  Counters& operator+=(const Counters& other) {
    zip([](std::uint64_t& own, std::uint64_t more) { own += more; }, *this, other);
    return *this;
  }
};

}  // namespace perf_shim
