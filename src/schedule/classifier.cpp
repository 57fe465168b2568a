#include "perf_shim/schedule/classifier.hpp"

#include <algorithm>

namespace perf_shim {

void Traffic::merge(const Traffic& other) {
  small_requests += other.small_requests;
  small_bytes += other.small_bytes;
  large_requests += other.large_requests;
  large_bytes += other.large_bytes;
  peak_large_bytes += other.peak_large_bytes;
  peak_requests = std::max(peak_requests, other.peak_requests);
}

void Classifier::observe(const PerDirection<Traffic>& traffic, std::int64_t now_ns) {
  bool any_bulk = false;
  for (const Direction direction : directions) {
    const Traffic& sent = traffic[direction];
    const bool active = sent.requests() > 0 || sent.peak_large_bytes > 0;
    const bool heavy =
        declared_ ? declared_ == TenantClass::bulk : sent.peak_large_bytes > light_window_bytes;
    if (active) active_until_ns_ = now_ns + small_linger_ns;
    if (active && heavy) bulk_until_ns_[direction] = now_ns + bulk_linger_ns;
    if (!heavy && sent.peak_requests >= rate_outstanding_requests) {
      rate_until_ns_ = now_ns + small_linger_ns;
    }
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
  if (class_ == TenantClass::bulk) return "more than 16 KiB of large requests outstanding";
  if (class_ == TenantClass::rate) return "five or more small requests outstanding";
  return "few, small requests outstanding";
}

}  // namespace perf_shim
