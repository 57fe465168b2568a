// The vocabulary of scheduling.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "perf_shim/base/units.hpp"

namespace perf_shim {

// Which way a request's data flows: READ data comes in, everything else goes out.
enum class Direction : std::uint8_t { outbound, inbound };
inline constexpr std::array directions{Direction::outbound, Direction::inbound};

template <class T>
struct PerDirection {
  T& operator[](Direction direction) { return values[static_cast<std::size_t>(direction)]; }
  const T& operator[](Direction direction) const {
    return values[static_cast<std::size_t>(direction)];
  }

  std::array<T, 2> values{};
};

// The numbers are stored on the host board.
enum class TenantClass : std::uint8_t { idle = 0, latency = 1, rate = 2, bulk = 3 };

constexpr bool is_sensitive(TenantClass tenant_class) {
  return tenant_class == TenantClass::latency || tenant_class == TenantClass::rate;
}

// How one direction of one port is run. These numbers are stored too.
enum class Regime : std::uint8_t {
  light,    // no bulk traffic yet: a small fixed window for each flow
  open,     // bulk, and nobody to make room for: a few milliseconds of work for each flow
  share,    // bulk beside other bulk tenants
  protect,  // bulk beside a latency or message-rate tenant
  bypass,   // nothing is held back
};

constexpr bool is_paced(Regime regime) {
  return regime == Regime::share || regime == Regime::protect;
}

constexpr std::string_view name_of(Direction direction) {
  return direction == Direction::outbound ? "outbound" : "inbound";
}
constexpr std::string_view name_of(TenantClass tenant_class) {
  return std::array{"idle", "latency", "rate", "bulk"}[static_cast<std::size_t>(tenant_class)];
}
constexpr std::string_view name_of(Regime regime) {
  return std::array{"light", "open", "share", "protect",
                    "bypass"}[static_cast<std::size_t>(regime)];
}

// Requests below this size are "small": they pass the scheduler unless their tenant floods.
inline constexpr std::uint64_t small_request_bytes = 1_KiB;
// Headers, checksums and gap around one RoCEv2 packet: most of what a small request costs.
inline constexpr std::uint64_t packet_overhead_bytes = 82;
// What any tenant may keep in flight without counting as bulk.
inline constexpr std::uint64_t light_window_bytes = 16_KiB;
// Smaller pieces lose more than 4% of the link to headers.
inline constexpr std::uint64_t min_piece_bytes = 2_KiB;
inline constexpr std::uint64_t max_window_bytes = 2_GiB;
// A posted request cannot be recalled, so this is how long a newcomer may have to wait.
inline constexpr std::int64_t commit_horizon_ns = 5_ms;

// Among the processes that would send more. As it stands, the process has no rival.
struct Contest {
  double part = 1;              // that is due to it
  double own_bytes_per_ns = 0;  // both as last published
  double rivals_bytes_per_ns = 0;
};

// What the policy tells one direction of one port.
struct Directive {
  Regime regime = Regime::light;
  std::uint64_t piece_bytes = 0;                          // zero: derive it from the window
  double cap_bytes_per_ns = 0;                            // for what is scheduled; zero: none
  bool charge_small = false;                              // schedule small requests too
  std::uint64_t first_window_bytes = light_window_bytes;  // of a flow that has not been measured

  // For the paced regimes only.
  double share = 1;                    // of the port, for this process
  std::uint64_t queue_bytes = 0;       // to keep waiting in the port's shared queue
  std::uint64_t min_window_bytes = 0;  // never back off below this
  std::uint32_t running_limit = 1;     // QPs that may hold a turn at once
  double port_bytes_per_ns = 0;
  std::int64_t round_trip_ns = 0;  // with the intended queue; the same for all tenants
  std::uint64_t cruise_piece_bytes = 0;
  Contest contest;
};

}  // namespace perf_shim
