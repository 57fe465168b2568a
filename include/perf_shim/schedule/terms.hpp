// The vocabulary of scheduling.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <cstdint>
#include <string_view>
#include <tuple>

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
// A multiple of every MTU.
inline constexpr std::uint64_t full_packet_bytes = 4_KiB;
constexpr std::uint64_t full_packets(std::uint64_t bytes) {
  return std::max<std::uint64_t>(bytes / full_packet_bytes, 1) * full_packet_bytes;
}
// What any tenant may keep in flight without counting as bulk.
inline constexpr std::uint64_t light_window_bytes = 16_KiB;
// Smaller pieces lose more than 4% of the link to headers.
inline constexpr std::uint64_t min_piece_bytes = 2_KiB;
// NCCL's LL128 protocol polls flags inside the data, and relies on 128 bytes landing together.
inline constexpr std::uint64_t cut_alignment_bytes = 128;
constexpr std::uint64_t aligned_piece(std::uint64_t bytes) {
  return std::max<std::uint64_t>(bytes / cut_alignment_bytes, 1) * cut_alignment_bytes;
}
inline constexpr std::uint32_t most_links = 4;  // in a bond
inline constexpr std::uint64_t max_window_bytes = 2_GiB;
// A posted request cannot be recalled, so this is how long a newcomer may have to wait.
inline constexpr std::int64_t commit_horizon_ns = 5_ms;
// The idle round trip of a small message through one switch. A victim is taken to be no farther
// from its peer: timing its requests would slow them, and a bulk job's distance says nothing of it.
inline constexpr double near_round_trip_ns = 2200;

// What a process may send at once and still be a victim: about one fill of a NIC's transmit queue.
constexpr std::uint64_t short_burst_bytes(double link_bytes_per_ns) {
  return std::max(static_cast<std::uint64_t>(link_bytes_per_ns * 12_us), light_window_bytes);
}

// As the port reports it. A bond has several.
struct Link {
  double bytes_per_ns = 12.5;
  std::uint64_t mtu_bytes = 4_KiB;
  std::uint32_t count = 1;
};

// The queue that all bulk tenants together keep on a link.
struct QueueTarget {
  double delay_ns = 0;
  double min_bytes = 0;  // for links so slow that this time holds less than a packet
  double piece_ns = 0;   // the time to send a piece
};

// The rates on one link, as the board last showed them. All are in bytes per nanosecond.
struct LinkRates {
  double reported = 0;  // the link's speed, less the headers of this process's packets
  double all = 0;
  double neighbours = 0;
  double unpaced = 0;  // of the processes that are not bulk
  double claimed = 0;  // by other bulk processes that never pause
};

// A destination: its GID, or its LID behind zeros.
struct PeerId {
  constexpr PeerId(std::uint16_t lid = 0) {  // NOLINT(google-explicit-constructor)
    bytes[14] = static_cast<std::uint8_t>(lid >> 8U);
    bytes[15] = static_cast<std::uint8_t>(lid);
  }
  // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison with zero
  auto operator<=>(const PeerId&) const = default;

  std::array<std::uint8_t, 16> bytes{};
};

// For queues beyond the port.
struct FabricTerms {
  std::int64_t target_ns = 0;  // zero: they are not heeded. It never changes.
  bool is_applied = false;     // at present
  bool moves_paths = false;
  double weight = 1;  // the process's part of its tenant's
  double link_bytes_per_ns = 0;
  std::int64_t wall_offset_ns = 0;  // from the scheduler's clock to one that hosts share

  [[nodiscard]] double target() const { return static_cast<double>(target_ns); }
  // Just below the shortest queue that any sender aims at.
  [[nodiscard]] bool is_long(double queue_ns) const { return 5 * queue_ns > target(); }
  // A long target suggests a path far slower than the port, where all would count as a crowd.
  [[nodiscard]] double bytes_in_target() const {
    return std::min(link_bytes_per_ns * target(),
                    std::max<double>(link_bytes_per_ns * 25_us, 32_KiB));
  }
  // When all that have stopped heeding try again together. Each try costs them some targets' time.
  [[nodiscard]] std::int64_t retry_period_ns() const {
    return 125_ms *
           static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(target_ns / 50_us)));
  }
  [[nodiscard]] std::int64_t next_retry_ns(std::int64_t now_ns) const {
    return now_ns + retry_period_ns() - (now_ns + wall_offset_ns) % retry_period_ns();
  }
};

// The peer that holds a process back most. These numbers are stored, too.
enum class Congestion : std::uint8_t {
  none,
  at_peer,
  on_path,  // of some of its QPs only
  foreign,  // backing off did not help, so it is no longer heeded
};
struct HeldBy {
  Congestion congestion = Congestion::none;
  PeerId peer;
  std::int64_t queue_ns = 0;

  // Of one peer the latest counts, but a new try does not hide that it had given up.
  void take_worse(const HeldBy& other) {
    if (other.peer == peer && congestion != Congestion::foreign
            ? other.congestion != Congestion::none
            : std::tie(other.congestion, other.queue_ns) > std::tie(congestion, queue_ns))
      *this = other;
  }
};
constexpr std::string_view name_of(Congestion congestion) {
  return std::array{"none", "peer", "path", "foreign"}[static_cast<std::size_t>(congestion)];
}

// What the policy tells one direction of one port.
struct Directive {
  Regime regime = Regime::light;
  std::uint64_t piece_bytes = 0;                          // zero: derive it from the window
  double cap_bytes_per_ns = 0;                            // for what is scheduled; zero: none
  bool charge_small = false;                              // schedule small requests too
  std::uint64_t first_window_bytes = light_window_bytes;  // of a flow that has not been measured

  FabricTerms fabric;

  // For the paced regimes only.
  double share = 1;         // of the port, for this process
  double likely_share = 1;  // on average, since some rivals pause
  QueueTarget queue;
  std::int64_t latency_target_ns = 0;  // the least that was declared; it comes before the rate
  std::uint32_t running_limit = 1;     // QPs that may hold a turn at once
  LinkRates rates;
  std::uint64_t mean_request_bytes = 0;  // set in every regime
  std::int64_t base_delay_ns = 0;        // the same for all tenants

  // In flight on one QP, before it is scheduled.
  [[nodiscard]] std::uint64_t most_passing_bytes() const {
    if (is_paced(regime) || cap_bytes_per_ns > 0) return 0;
    if (regime != Regime::light) return fabric.is_applied ? 0 : ~std::uint64_t{0};
    if (!fabric.is_applied) return first_window_bytes;
    // Short bursts from many hosts are an incast too.
    return std::clamp(static_cast<std::uint64_t>(fabric.bytes_in_target() / 2), light_window_bytes,
                      first_window_bytes);
  }
};

// Why a process keeps more in the shared queue than its victims can bear.
enum class Yield : std::uint8_t { none, host_is_away, rate_falls_short, scheduling_is_slow };

}  // namespace perf_shim
