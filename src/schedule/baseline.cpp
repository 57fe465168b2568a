#include "perf_shim/schedule/baseline.hpp"

#include <bit>

#include "perf_shim/base/units.hpp"

namespace perf_shim {

void Baseline::observe(std::int64_t delay_ns) {
  current_ns_ = std::min(current_ns_, delay_ns);
  lowest_ns_ = std::min(lowest_ns_, delay_ns);
}

void Baseline::observe_drained(std::int64_t delay_ns, std::int64_t drain_start_ns) {
  if (drain_start_ns != drain_start_ns_) {
    drain_start_ns_ = drain_start_ns;
    previous_ns_ = current_ns_;
    current_ns_ = unknown;
  }
  observe(delay_ns);
}

void Drains::advance(std::int64_t now_ns, std::int64_t round_trip_ns, std::int64_t busy_since_ns) {
  // The round trip comes from neighbours' records, and may be far too long.
  constexpr int most_probes = 32;
  if (is_on_ && probes_ < (now_ns < end_ns_ ? most_probes : 1)) return;
  is_on_ = busy_since_ns < next_ns_ && next_ns_ <= now_ns && now_ns < next_ns_ + 2 * round_trip_ns;
  if (is_on_) {
    probes_ = 0;
    start_ns_ = now_ns;
    end_ns_ = next_ns_ + 2 * round_trip_ns;
    round_trips_apart_ = std::min(2 * round_trips_apart_, most_round_trips_apart);
  }
  const auto period_ns = static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::min(round_trips_apart_ * round_trip_ns, 2_s))));
  next_ns_ = (now_ns | (period_ns - 1)) + 1;
}

bool Drains::count_probe(std::int64_t posted_ns) {
  const bool is_probe = is_on_ && posted_ns >= start_ns_;
  probes_ += static_cast<int>(is_probe);
  return is_probe;
}

}  // namespace perf_shim
