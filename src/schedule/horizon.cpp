#include "perf_shim/schedule/horizon.hpp"

#include <algorithm>

namespace perf_shim {
namespace {

constexpr std::uint64_t growth_per_round_trip = 8;
constexpr std::int64_t peak_rate_memory_ns = 50_ms;

}  // namespace

std::int64_t smoothed_delay_ns(std::int64_t smoothed_ns, std::int64_t delay_ns) {
  if (smoothed_ns == 0) smoothed_ns = std::min(delay_ns, commit_horizon_ns);
  return smoothed_ns + (std::min(delay_ns, 4 * smoothed_ns) - smoothed_ns) / 4;
}

void PeakRate::observe(std::uint64_t delivered_bytes, std::int64_t delay_ns, std::int64_t now_ns) {
  const double rate = static_cast<double>(delivered_bytes) / static_cast<double>(delay_ns);
  recent_bytes_per_ns_ = std::max(recent_bytes_per_ns_, rate);
  bytes_per_ns_ = std::max(bytes_per_ns_, rate);
  if (now_ns < expiry_ns_) return;
  bytes_per_ns_ = recent_bytes_per_ns_;
  recent_bytes_per_ns_ = rate;
  expiry_ns_ = now_ns + std::max(peak_rate_memory_ns, 4 * delay_ns);
}

std::uint64_t Horizon::resize(std::uint64_t window_bytes, std::uint64_t delivered_bytes,
                              std::int64_t delay_ns, std::int64_t now_ns) {
  smoothed_delay_ns_ = smoothed_delay_ns(smoothed_delay_ns_, delay_ns);
  // After a late poll, one quick request seems to have carried all that had piled up before it.
  rate_.observe(delivered_bytes, std::max(delay_ns, smoothed_delay_ns_), now_ns);
  // A delay that outlasts the least window is not of this flow's making.
  const bool is_foreign = window_bytes == light_window_bytes && smoothed_delay_ns_ > base_delay_ns_;
  base_delay_ns_ = std::min(is_foreign ? smoothed_delay_ns_ : base_delay_ns_, delay_ns);

  const double wanted =
      rate_.bytes_per_ns() * static_cast<double>(commit_horizon_ns + base_delay_ns_);
  const std::uint64_t proven = std::max(window_bytes, growth_per_round_trip * delivered_bytes);
  return std::clamp(std::min(static_cast<std::uint64_t>(wanted), proven), light_window_bytes,
                    max_window_bytes);
}

}  // namespace perf_shim
