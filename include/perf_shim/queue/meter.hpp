#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "perf_shim/queue/stopwatch.hpp"
#include "perf_shim/schedule/classifier.hpp"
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
  rare_progress,
  copied,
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
  // These only lead to warnings.
  std::uint64_t large_bytes = 0;           // as they are posted
  std::uint64_t misreported_requests = 0;  // may be split although their receiver reads the length

  std::uint64_t neglected_workers = 0;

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
          &Counters::unmanaged_bytes, &Counters::large_bytes, &Counters::misreported_requests,
          &Counters::neglected_workers}) {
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

// From the post of a short request until the application had its completion.
struct Delays {
  std::uint64_t count = 0;
  std::int64_t sum_ns = 0;
  std::int64_t least_ns = 0;
  std::int64_t most_ns = 0;

  void add(std::int64_t delay_ns) {
    least_ns = count++ == 0 ? delay_ns : std::min(least_ns, delay_ns);
    most_ns = std::max(most_ns, delay_ns);
    sum_ns += delay_ns;
  }
};

// What one QP has sent. Whoever posts only adds, with plain instructions; the port reads without a
// lock, and works out the difference. A torn reading moves a request into the next interval.
class Meter {
 public:
  // One addition counts both a request, in the high bits, and its bytes.
  static constexpr std::uint64_t one_request = std::uint64_t{1} << 37U;

  struct Totals {
    std::uint64_t small_bytes = 0;  // both ways
    std::uint64_t small_reads = 0;
    PerDirection<std::uint64_t> short_passes;  // not in the next two
    PerDirection<std::uint64_t> large_requests;
    PerDirection<std::uint64_t> large_bytes;  // as they reach the provider
    Counters counters;
  };

  [[gnu::always_inline]] void count_small(bool is_read, std::uint64_t length) {
    if (is_read) [[unlikely]]
      totals.small_reads += one_request + length;
    ++totals.counters.requests;
    totals.small_bytes += length;
  }

  // For large requests that pass, and that reach no new peak.
  [[gnu::always_inline]] void count_short(Direction direction, std::uint64_t requests,
                                          std::uint64_t bytes) {
    totals.counters.requests += requests;
    totals.short_passes[direction] += requests * one_request + bytes;
  }

  void count_request(Direction direction, std::uint64_t length, std::uint32_t earlier_in_flight) {
    if (length < small_request_bytes) return count_small(direction == Direction::inbound, length);
    count_large(direction, length, earlier_in_flight);
  }
  [[gnu::always_inline]] void count_large(Direction direction, std::uint64_t length,
                                          std::uint32_t earlier_in_flight) {
    ++totals.counters.requests;
    totals.counters.large_bytes += length;
    ++totals.large_requests[direction];
    note_in_flight(direction, (earlier_in_flight + std::uint64_t{1}) * length);
  }
  [[gnu::always_inline]] void note_in_flight(Direction direction, std::uint64_t bytes) {
    peak_large_bytes_[direction] = std::max(peak_large_bytes_[direction], bytes);
  }

  // Adds what happened since the last call.
  void harvest(PerDirection<Traffic>& traffic, Counters& counters);
  [[nodiscard]] bool has_news() const;

  Totals totals;
  TimedRequest timed;

 private:
  PerDirection<std::uint64_t> peak_large_bytes_;
  Totals harvested_;
};

// For a QP whose completions we do not see: one request is outstanding, or a millisecond's worth.
inline void estimate_outstanding(Traffic& traffic, std::int64_t interval_ns) {
  const auto milliseconds = static_cast<std::uint64_t>(interval_ns / 1_ms);
  traffic.peak_large_bytes =
      traffic.large_bytes / std::max(std::min(traffic.large_requests, milliseconds), 1UL);
}

}  // namespace perf_shim
