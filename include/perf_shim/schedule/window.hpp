// The closed loop: how many bytes one direction of a contended port may have in flight.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "perf_shim/schedule/cruise.hpp"
#include "perf_shim/schedule/horizon.hpp"
#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// The completion delay to one peer when nothing of ours is queued: the least seen since the
// drain before last. It can therefore rise, when a queue that no tenant drains has appeared.
class Baseline {
 public:
  void observe(std::int64_t delay_ns);
  void observe_drained(std::int64_t delay_ns, std::int64_t drain_start_ns);

  [[nodiscard]] std::int64_t delay_ns() const { return std::min(current_ns_, previous_ns_); }
  [[nodiscard]] bool is_known() const { return lowest_ns_ != unknown; }
  [[nodiscard]] bool includes_foreign_queue() const { return delay_ns() / 4 > lowest_ns_; }

 private:
  static constexpr std::int64_t unknown = std::numeric_limits<std::int64_t>::max();

  std::int64_t current_ns_ = unknown;
  std::int64_t previous_ns_ = unknown;
  std::int64_t lowest_ns_ = unknown;
  std::int64_t drain_start_ns_ = 0;
};

struct DelaySample {
  std::int64_t posted_ns;
  std::int64_t completed_ns;
  std::uint64_t delivered_bytes;  // by all of the process's QPs between the two times
  std::uint64_t own_bytes;        // that this completion covers
  std::int64_t held_ns = 0;       // by WAITs in its own send queue
  std::int64_t unwatched_ns = 0;  // how long the CQ had not been looked at
  bool ran_dry = false;           // nothing else was still in flight
};

// What may be posted now.
struct Limits {
  std::uint64_t window_bytes;  // post while less than this is in flight
  std::uint64_t piece_bytes;
  std::uint64_t signal_bytes;
  double pace_bytes_per_ns;  // zero: post in bursts
  std::uint16_t most_waits;  // before one piece
  std::uint64_t turn_bytes;  // a QP gives way after this much
  std::uint32_t running_limit;
  bool draining;
  bool cruising;  // the gaps set the rate, not the window
};

class Window {
 public:
  void steer(const Directive& directive);
  void observe(const DelaySample& sample, Baseline& baseline);

  void note_delivered(std::uint64_t total_bytes, std::int64_t now_ns) {
    capacity_.observe(total_bytes, now_ns);
  }

  // How much may go untimed after a round in which nobody competed and the window needed no change.
  std::uint64_t take_calm_bytes() { return std::exchange(calm_bytes_, 0); }
  // Work had to wait for the window. Only a window that is in full use grows.
  void note_full() { was_full_ = true; }

  // The running QP can hold this much with its gaps.
  void fit_cruise(std::uint64_t bytes) {
    cruise_capacity_bytes_ = bytes;
    limits_ns_ = 0;
  }

  // For the paced regimes. Starts and ends drains, too.
  const Limits& limits(std::int64_t now_ns) {
    if (std::exchange(limits_ns_, now_ns) != now_ns) work_out_limits(now_ns);
    return limits_;
  }

  // How long the port should take over so many bytes.
  [[nodiscard]] std::int64_t expected_delay_ns(std::uint64_t bytes) const;

  [[nodiscard]] const Directive& directive() const { return directive_; }
  [[nodiscard]] std::uint64_t window_bytes() const { return static_cast<std::uint64_t>(bytes_); }
  [[nodiscard]] std::uint64_t piece_bytes() const;
  [[nodiscard]] const Capacity& capacity() const { return capacity_; }
  [[nodiscard]] std::int64_t delay_ns() const { return smoothed_delay_ns_; }
  [[nodiscard]] std::int64_t base_delay_ns() const { return base_delay_ns_; }
  [[nodiscard]] bool is_cruising() const { return cruise_.pace_bytes_per_ns() > 0; }
  [[nodiscard]] bool sees_foreign_queue() const { return foreign_queue_; }

 private:
  // The samples of about one round trip.
  struct Round {
    std::int64_t start_ns = 0;
    std::int64_t least_queueing_ns = std::numeric_limits<std::int64_t>::max();
    std::int64_t least_delay_ns = std::numeric_limits<std::int64_t>::max();
    double bytes = 0;
    double delay_ns = 0;
    int samples = 0;
    bool held_while_late = false;
  };

  // A pause in which all tenants let the port's queue run empty and measure the delay.
  struct Drain {
    bool active = false;
    int probes = 0;
    std::int64_t start_ns = 0;
    std::int64_t end_ns = 0;
    std::int64_t next_ns = 0;
  };

  void work_out_limits(std::int64_t now_ns);
  void follow_queue(const DelaySample& sample);
  [[nodiscard]] std::uint64_t bytes_before_next_round(std::int64_t now_ns) const;
  void resize_for_queue();
  void keep_share(double previous_bytes);
  [[nodiscard]] double pace_bytes_per_ns() const;
  void schedule_drain(std::int64_t now_ns);
  [[nodiscard]] double paced_ceiling_bytes() const;

  Directive directive_;
  double bytes_ = light_window_bytes;
  bool was_full_ = false;
  std::uint64_t calm_bytes_ = 0;

  double bytes_per_ns_ = 0;
  double best_bytes_per_ns_ = 0;  // while paced
  PeakRate unpaced_rate_;
  Capacity capacity_;
  std::int64_t smoothed_delay_ns_ = 0;
  std::int64_t base_delay_ns_ = 0;
  bool is_late_ = false;
  bool foreign_queue_ = false;
  double kept_bytes_ = 0;  // against a delay that is not ours
  int kept_rounds_ = 0;

  int empty_rounds_ = 0;  // in a row, without any queue
  std::int64_t round_trips_per_drain_ = 0;
  Cruise cruise_;
  std::uint64_t cruise_capacity_bytes_ = 0;
  Round round_;
  Drain drain_;
  Limits limits_{};
  std::int64_t limits_ns_ = 0;  // when they were worked out
};

}  // namespace perf_shim
