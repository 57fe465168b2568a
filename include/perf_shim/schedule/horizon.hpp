// A posted request cannot be recalled, so even a flow that has the port to itself is handed only a
// few milliseconds of work at a time.
#pragma once

#include <cstdint>
#include <limits>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// The best rate of late. A pause does not lower it.
class PeakRate {
 public:
  void observe(std::uint64_t delivered_bytes, std::int64_t delay_ns, std::int64_t now_ns);

  [[nodiscard]] double bytes_per_ns() const { return bytes_per_ns_; }

 private:
  double bytes_per_ns_ = 0;
  double recent_bytes_per_ns_ = 0;
  std::int64_t expiry_ns_ = 0;
};

// What the flows of one link go by together.
class Commitment {
 public:
  void note_delivered(std::uint64_t total_bytes, std::int64_t now_ns);
  // Completions may have waited this long for the host.
  void note_absence(std::int64_t unwatched_ns, std::int64_t now_ns);

  // The best rate over times that no burst can fill.
  [[nodiscard]] double best_bytes_per_ns() const { return best_bytes_per_ns_; }
  // How much work to hand the NIC. A host that always comes back soon needs less.
  [[nodiscard]] std::int64_t horizon_ns(std::int64_t now_ns) const;

 private:
  double best_bytes_per_ns_ = 0;
  std::uint64_t start_bytes_ = 0;
  std::int64_t start_ns_ = 0;
  std::int64_t may_stay_away_until_ns_ = 0;
};

// One flow's own window. It follows that flow's rate, so flows that share a link come to one
// horizon together, and a slow one holds nobody up.
class Horizon {
 public:
  // Returns the new window. `delivered_bytes` are the flow's, while the sample was in flight.
  std::uint64_t resize(std::uint64_t window_bytes, std::uint64_t delivered_bytes,
                       std::int64_t delay_ns, const Commitment& port, std::int64_t now_ns);

 private:
  bool comes_in_lumps(std::int64_t delay_ns, std::int64_t now_ns);

  PeakRate rate_;
  std::int64_t last_sample_ns_ = 0;
  std::int64_t lumpy_lead_ns_ = 0;
  std::int64_t smoothed_delay_ns_ = 0;
  std::int64_t base_delay_ns_ = std::numeric_limits<std::int64_t>::max();
};

// Clipped, so that one SEND that waited seconds for its receive does not set our time constants.
std::int64_t smoothed_delay_ns(std::int64_t smoothed_ns, std::int64_t delay_ns);

}  // namespace perf_shim
