// The idle delay of a path, and the pauses in which it can be seen.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace perf_shim {

// The completion delay to one peer when nothing of ours is queued: the least seen since the
// drain before last. It can therefore rise, when a queue that no tenant drains has appeared.
class Baseline {
 public:
  void observe(std::int64_t delay_ns);
  void observe_drained(std::int64_t delay_ns, std::int64_t drain_start_ns);

  [[nodiscard]] std::int64_t delay_ns() const { return std::min(current_ns_, previous_ns_); }
  [[nodiscard]] bool includes_foreign_queue() const { return delay_ns() / 4 > lowest_ns_; }

 private:
  static constexpr std::int64_t unknown = std::numeric_limits<std::int64_t>::max();

  std::int64_t current_ns_ = unknown;
  std::int64_t previous_ns_ = unknown;
  std::int64_t lowest_ns_ = unknown;
  std::int64_t drain_start_ns_ = 0;
};

// The pauses in which all tenants let the port's queue run empty and measure the delay. They fall
// on multiples of a power of two on the host's clock, so tenants take them together without a
// message, even if their periods differ.
class Drains {
 public:
  // Small enough that the probes of many tenants hardly queue behind each other.
  static constexpr std::uint64_t probe_bytes = 256;

  // Starts and ends them. `busy_since_ns`: whoever began after the appointed time takes no part.
  void advance(std::int64_t now_ns, std::int64_t round_trip_ns, std::int64_t busy_since_ns);
  // Returns whether a piece that was posted then is a probe.
  bool count_probe(std::int64_t posted_ns);
  // The tenants have changed.
  void hasten() { round_trips_apart_ = fewest_round_trips_apart; }

  [[nodiscard]] bool is_on() const { return is_on_; }
  [[nodiscard]] std::int64_t start_ns() const { return start_ns_; }
  [[nodiscard]] std::int64_t next_ns() const { return next_ns_; }  // zero: not known yet

 private:
  // Each costs the link a few round trips, so they thin out while nothing changes.
  static constexpr std::int64_t fewest_round_trips_apart = 128;
  static constexpr std::int64_t most_round_trips_apart = 1024;

  bool is_on_ = false;
  int probes_ = 0;
  std::int64_t start_ns_ = 0;
  std::int64_t end_ns_ = 0;
  std::int64_t next_ns_ = 0;
  std::int64_t round_trips_apart_ = fewest_round_trips_apart;
};

}  // namespace perf_shim
