#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// PeRF's line between a stream of small messages and a request-and-reply client.
inline constexpr std::uint32_t rate_outstanding_requests = 5;

// What a process sent in one direction during an interval.
struct Traffic {
  std::uint64_t small_requests = 0;
  std::uint64_t small_bytes = 0;
  std::uint64_t large_requests = 0;
  std::uint64_t large_bytes = 0;       // counted as they reach the provider, not as they are posted
  std::uint64_t peak_large_bytes = 0;  // in flight at once
  // In flight at the interval's end: the bytes of all QPs, and the requests of the fullest.
  std::uint64_t final_large_bytes = 0;
  std::uint32_t peak_requests = 0;
  bool filled_window = false;  // which is at least a short burst

  [[nodiscard]] std::uint64_t requests() const { return small_requests + large_requests; }
  [[nodiscard]] std::uint64_t small_wire_bytes() const {
    return small_bytes + small_requests * packet_overhead_bytes;
  }
  void merge(const Traffic& other);
};

// Tells a process's class from its recent traffic. Each class lingers over a quiet spell.
class Classifier {
 public:
  static constexpr std::int64_t bulk_linger_ns = 2_s;
  static constexpr std::int64_t small_linger_ns = 3_s;

  // Without a link's speed it goes by what is in flight alone.
  explicit Classifier(std::optional<TenantClass> declared, double link_bytes_per_ns = 0)
      : declared_(declared), link_bytes_per_ns_(link_bytes_per_ns) {}

  void observe(const PerDirection<Traffic>& traffic, std::int64_t now_ns);

  // A long message can overdraw a cap for seconds, and its sender is no less bulk meanwhile.
  void note_capped(Direction direction, std::int64_t now_ns) {
    if (bulk_[direction]) bulk_until_ns_[direction] = now_ns + bulk_linger_ns;
  }

  [[nodiscard]] TenantClass tenant_class() const { return class_; }
  [[nodiscard]] bool is_bulk(Direction direction) const { return bulk_[direction]; }
  [[nodiscard]] bool reads() const { return observed_ns_ < reads_until_ns_; }
  [[nodiscard]] std::string_view reason() const;

 private:
  [[nodiscard]] bool is_heavy(const Traffic& sent, double elapsed_ns) const;

  std::optional<TenantClass> declared_;
  double link_bytes_per_ns_;
  std::int64_t observed_ns_ = 0;
  std::int64_t reads_until_ns_ = 0;
  TenantClass class_ = TenantClass::idle;
  PerDirection<bool> bulk_;
  PerDirection<std::int64_t> bulk_until_ns_;
  std::int64_t rate_until_ns_ = 0;
  std::int64_t active_until_ns_ = 0;
};

}  // namespace perf_shim
