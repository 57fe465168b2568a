// The window's first rule, for a queue that other hosts feed too.
#pragma once

#include <limits>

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
    double retired_bytes;
    bool met_idle_port;  // so that we know what that was
    bool port_is_full;
  };

  void observe(const Sample& sample, const FabricTerms& terms);
  void note_full(std::int64_t now_ns) { full_ns_ = now_ns; }
  void note_posted(std::uint64_t bytes, std::int64_t now_ns);

  // When more may be posted: never, while too much is in flight.
  static constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();
  [[nodiscard]] std::int64_t opens_ns(std::uint64_t in_flight_bytes) const;
  [[nodiscard]] bool keeps_time() const {
    return bytes_ < min_piece_bytes && phase_ < Phase::draining;
  }
  [[nodiscard]] std::uint64_t bytes() const;
  [[nodiscard]] std::uint64_t piece_bytes() const;

  [[nodiscard]] double base_ns() const { return base_ns_; }
  [[nodiscard]] double round_trip_ns() const { return base_ns_ + queue_ns_; }
  [[nodiscard]] double queue_ns() const { return queue_ns_; }
  [[nodiscard]] bool has_given_up() const { return phase_ == Phase::given_up; }
  [[nodiscard]] bool was_full_since(std::int64_t time_ns) const { return full_ns_ >= time_ns; }

 private:
  // A latecomer takes the standing queue for part of the idle delay, and other hosts do not drain
  // with it. So it pushes until they have made room, and then withdraws, which empties the queue.
  enum class Phase : std::uint8_t { following, pushing, draining, given_up };

  void check_base(const Sample& sample, const FabricTerms& terms);
  void check_for_foreign(const Sample& sample, const FabricTerms& terms, bool is_too_long);

  Phase phase_ = Phase::following;
  std::int64_t phase_ns_ = 0;  // when it ends
  double bytes_ = min_piece_bytes;
  double bytes_before_push_ = 0;
  double base_ns_ = 0;
  double base_before_push_ns_ = 0;
  double check_backoff_ = 1;
  double queue_ns_ = 0;  // smoothed
  bool has_pushed_others_ = false;
  std::int64_t full_ns_ = 0;
  std::int64_t next_piece_ns_ = 0;
  std::int64_t observed_ns_ = 0;
  double in_vain_ns_ = 0;
  std::int64_t patient_until_ns_ = 0;
};

}  // namespace perf_shim
