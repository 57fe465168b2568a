#include "perf_shim/schedule/classifier.hpp"

#include <algorithm>
#include <utility>

namespace perf_shim {

void Traffic::merge(const Traffic& other) {
  small_requests += other.small_requests;
  small_bytes += other.small_bytes;
  large_requests += other.large_requests;
  large_bytes += other.large_bytes;
  // QPs with little in flight may well take turns. If they do not, the final bytes show it.
  peak_large_bytes = other.peak_large_bytes > light_window_bytes
                         ? peak_large_bytes + other.peak_large_bytes
                         : std::max(peak_large_bytes, other.peak_large_bytes);
  final_large_bytes += other.final_large_bytes;
  peak_requests = std::max(peak_requests, other.peak_requests);
}

// A victim sends one light message at a time, or a short burst now and then.
bool Classifier::is_heavy(const Traffic& sent, double elapsed_ns) const {
  if (declared_) return declared_ == TenantClass::bulk;
  const std::uint64_t peak_bytes = std::max(sent.peak_large_bytes, sent.final_large_bytes);
  if (sent.filled_window || peak_bytes > short_burst_bytes(link_bytes_per_ns_)) return true;
  // Unsignalled requests are not known to be in flight, but half a link takes more than one.
  const double most_part = peak_bytes > light_window_bytes ? 0.2 : 0.5;
  return link_bytes_per_ns_ > 0 &&
         static_cast<double>(sent.large_bytes) >
             elapsed_ns * std::max(most_part * link_bytes_per_ns_,
                                   peak_bytes > light_window_bytes
                                       ? 0
                                       : static_cast<double>(peak_bytes) / near_round_trip_ns);
}

void Classifier::observe(const PerDirection<Traffic>& traffic, std::int64_t now_ns) {
  // A shorter time may hold one burst and none of its pause.
  const auto elapsed_ns =
      static_cast<double>(std::max(now_ns - std::exchange(observed_ns_, now_ns), 400_us));
  if (traffic[Direction::inbound].requests() > 0) reads_until_ns_ = now_ns + small_linger_ns;
  bool any_bulk = false;
  for (const Direction direction : directions) {
    const Traffic& sent = traffic[direction];
    const bool active = sent.requests() > 0 || sent.peak_large_bytes > 0;
    const bool heavy = is_heavy(sent, elapsed_ns);
    if (active) active_until_ns_ = now_ns + small_linger_ns;
    if (active && heavy) bulk_until_ns_[direction] = now_ns + bulk_linger_ns;
    const double mean_requests =
        static_cast<double>(sent.requests()) / elapsed_ns * near_round_trip_ns;
    // A burst of large requests is waited for as a whole.
    const bool streams =
        std::max<double>(sent.peak_requests, mean_requests) >= rate_outstanding_requests &&
        sent.small_requests > sent.large_requests;
    if (!heavy && streams) rate_until_ns_ = now_ns + small_linger_ns;
    bulk_[direction] = now_ns < bulk_until_ns_[direction];
    any_bulk |= bulk_[direction];
  }

  if (any_bulk) {
    class_ = TenantClass::bulk;
    // A bulk job's control messages must not earn it protection once the transfer has ended.
    active_until_ns_ = rate_until_ns_ = 0;
  } else if (now_ns >= active_until_ns_ || declared_ == TenantClass::bulk) {
    class_ = TenantClass::idle;
  } else {
    class_ = declared_.value_or(now_ns < rate_until_ns_ ? TenantClass::rate : TenantClass::latency);
  }
}

std::string_view Classifier::reason() const {
  if (class_ == TenantClass::idle) return "no recent requests";
  if (declared_) return "declared by PERF_SHIM_CLASS";
  if (class_ == TenantClass::bulk) return "more than a short burst of large requests";
  if (class_ == TenantClass::rate) return "five or more small requests in flight";
  return "few requests in flight, or a short burst now and then";
}

}  // namespace perf_shim
