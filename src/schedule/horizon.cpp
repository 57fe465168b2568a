#include "perf_shim/schedule/horizon.hpp"

#include <algorithm>
#include <utility>

namespace perf_shim {
namespace {

constexpr std::uint64_t growth_per_round_trip = 8;
constexpr std::int64_t peak_rate_memory_ns = 50_ms;
// A whole window that is polled late then adds 5%.
constexpr std::int64_t best_rate_interval_ns = 20 * commit_horizon_ns;
constexpr double best_rate_fading = 0.998;  // for each interval: by half in half a minute
// The progress thread looks in once a millisecond.
constexpr std::int64_t short_horizon_ns = commit_horizon_ns / 4;
// But not if that would cut common messages, which costs a slow host much of its rate.
constexpr double least_short_window_bytes = 2_MiB;
constexpr std::int64_t absence_memory_ns = 60_s;
constexpr std::int64_t longest_lump_ns = 10 * commit_horizon_ns;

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

void Commitment::note_delivered(std::uint64_t total_bytes, std::int64_t now_ns) {
  if (now_ns - start_ns_ < best_rate_interval_ns) return;
  const std::uint64_t bytes = total_bytes - std::exchange(start_bytes_, total_bytes);
  const std::int64_t elapsed_ns = now_ns - std::exchange(start_ns_, now_ns);
  best_bytes_per_ns_ = std::max(best_bytes_per_ns_ * best_rate_fading,
                                static_cast<double>(bytes) / static_cast<double>(elapsed_ns));
}

void Commitment::note_absence(std::int64_t unwatched_ns, std::int64_t now_ns) {
  if (unwatched_ns > short_horizon_ns / 2) may_stay_away_until_ns_ = now_ns + absence_memory_ns;
}

std::int64_t Commitment::horizon_ns(std::int64_t now_ns) const {
  return now_ns < may_stay_away_until_ns_ ? commit_horizon_ns : short_horizon_ns;
}

// Whether it mostly waits for whole windows that then complete at once. Its delay is then not that
// of a queue, and a smaller window would only lower its rate, and so itself again.
bool Horizon::comes_in_lumps(std::int64_t delay_ns, std::int64_t now_ns) {
  const std::int64_t silence_ns =
      std::min(now_ns - std::exchange(last_sample_ns_, now_ns), delay_ns);
  const bool is_lump = 4 * silence_ns > 3 * delay_ns && 2 * silence_ns > commit_horizon_ns;
  // One may be a stall.
  lumpy_lead_ns_ += is_lump ? std::min(silence_ns, commit_horizon_ns) : -silence_ns / 4;
  lumpy_lead_ns_ = std::clamp<std::int64_t>(lumpy_lead_ns_, 0, longest_lump_ns);
  return lumpy_lead_ns_ > 2 * commit_horizon_ns;
}

std::uint64_t Horizon::resize(std::uint64_t window_bytes, std::uint64_t delivered_bytes,
                              std::int64_t delay_ns, const Commitment& port, std::int64_t now_ns) {
  smoothed_delay_ns_ = smoothed_delay_ns(smoothed_delay_ns_, delay_ns);
  // After a late poll, one quick request seems to have carried all that had piled up before it.
  rate_.observe(delivered_bytes, std::max(delay_ns, smoothed_delay_ns_), now_ns);
  // A delay that outlasts the least window is not of this flow's making, unless the link is so slow
  // that this window fills it.
  const bool fills_port = 2 * rate_.bytes_per_ns() > port.best_bytes_per_ns() &&
                          smoothed_delay_ns_ < 4 * commit_horizon_ns;
  const bool is_foreign =
      window_bytes == light_window_bytes && smoothed_delay_ns_ > base_delay_ns_ && !fills_port;
  base_delay_ns_ = std::min(is_foreign ? smoothed_delay_ns_ : base_delay_ns_, delay_ns);

  const std::int64_t lump_ns =
      comes_in_lumps(delay_ns, now_ns) ? std::min(2 * smoothed_delay_ns_, longest_lump_ns) : 0;
  const auto bytes_in = [&](std::int64_t horizon_ns) {
    return rate_.bytes_per_ns() *
           static_cast<double>(horizon_ns + std::max(base_delay_ns_, lump_ns));
  };
  const double wanted = std::clamp(least_short_window_bytes, bytes_in(port.horizon_ns(now_ns)),
                                   bytes_in(commit_horizon_ns));
  const std::uint64_t proven = std::max(window_bytes, growth_per_round_trip * delivered_bytes);
  return std::clamp(std::min(static_cast<std::uint64_t>(wanted), proven), light_window_bytes,
                    max_window_bytes);
}

}  // namespace perf_shim
