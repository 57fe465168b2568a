// The window's first rule, for a queue that other hosts feed too.
#pragma once

#include <limits>

#include "perf_shim/schedule/roll_call.hpp"
#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// The queue that a sender keeps at this rate. All that meet in one queue see the same delay, so
// they come to the same rate for each unit of weight, with no word between them (Soze, OSDI '25).
double queue_aim_ns(const FabricTerms& terms, double weight, double bytes_per_ns);

// Each completion moves a window toward the size at which the queue would be as it aims.
double stepped_window(double bytes, double retired_bytes, double excess_ns, double round_trip_ns);

// How many bytes may be in flight to one peer, or from it.
class PeerWindow {
 public:
  struct Sample {
    std::int64_t posted_ns;
    std::int64_t now_ns;
    double delay_ns;  // less what our own port and host have added
    double doubt_ns;  // so much of it may still be theirs
    double retired_bytes;

    bool port_had_slack;
    bool port_is_full;
  };

  // Not while it has given up.
  void observe(const Sample& sample, const FabricTerms& terms);
  void retry_if_due(std::int64_t now_ns);
  void note_full(std::int64_t now_ns) { full_ns_ = now_ns; }
  void note_posted(std::uint64_t bytes, std::int64_t now_ns);

  // When more may be posted: never, while too much is in flight.
  static constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();
  [[nodiscard]] std::int64_t opens_ns(std::uint64_t in_flight_bytes) const;
  [[nodiscard]] bool keeps_time() const {
    return bytes_ < min_piece_bytes && !has_given_up() && !calls_or_pauses();
  }
  [[nodiscard]] std::uint64_t bytes() const;
  [[nodiscard]] std::uint64_t piece_bytes() const;

  [[nodiscard]] double base_ns() const { return base_ns_; }
  [[nodiscard]] double round_trip_ns() const { return base_ns_ + queue_ns_; }

  // Its delays then say nothing of its rate.
  [[nodiscard]] bool is_in_roll_call() const {
    return roll_call_.phase() != RollCall::Phase::listening;
  }
  [[nodiscard]] bool has_given_up() const { return retry_ns_ != 0; }
  // By a queue beyond the port.
  [[nodiscard]] bool is_held(const Sample& sample, const FabricTerms& terms) const {
    return full_ns_ >= sample.posted_ns && sample.port_had_slack && terms.is_long(queue_ns_);
  }

 private:
  [[nodiscard]] bool calls_or_pauses() const {
    return roll_call_.phase() == RollCall::Phase::calling ||
           roll_call_.phase() == RollCall::Phase::pausing;
  }
  bool is_overrun(const Sample& sample, const FabricTerms& terms, double sending_ns);

  RollCall roll_call_;
  double bytes_ = min_piece_bytes;
  double base_ns_ = 0;
  double queue_ns_ = 0;  // smoothed

  std::int64_t retry_ns_ = 0;  // once it has given up
  std::int64_t retried_ns_ = 0;
  std::int64_t full_ns_ = 0;
  std::int64_t next_piece_ns_ = 0;
  std::int64_t observed_ns_ = 0;
  double overrun_ns_ = 0;
  std::int64_t borne_ns_ = 0;
  std::int64_t patient_until_ns_ = 0;
};

}  // namespace perf_shim
