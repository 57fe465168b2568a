// The files on the host board, which docs/board.md describes, and which orders a process obeys.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "perf_shim/config/settings.hpp"
#include "perf_shim/schedule/policy.hpp"

namespace perf_shim {

// What one process does on one port.
struct Record {
  struct Status {
    Regime regime = Regime::light;
    double unmanaged_bytes_per_ns = 0;  // part of the load
    std::int64_t added_delay_ns = 0;
  };

  // From the post of a short request until the application had its completion. Zero: no sample.
  struct Delay {
    std::int64_t mean_ns = 0;
    std::int64_t most_ns = 0;
    std::int64_t least_ns = 0;  // in the process's life
  };

  Presence presence;
  Mode mode = Mode::automatic;
  std::int64_t written_ns = 0;  // wall clock

  // The rest is for people to read. Names are cut to fit, and are never an identity.
  std::uint32_t pid = 0;
  std::string tenant;
  std::string device;
  double rate_cap_bytes_per_ns = 0;
  bool weight_is_locked = false;
  bool mode_is_locked = false;
  std::uint32_t running_qps = 0;
  std::uint32_t paused_qps = 0;
  PerDirection<Status> status;

  // In the annex.
  std::string release;  // empty: one that writes no annex, adds to no totals and takes no cap
  Delay delay;
  bool rate_cap_is_locked = false;
  std::uint32_t unpaced_qps = 0;  // whose traffic is not even counted

  // In the second annex.
  HeldBy held_by;
};

// In these modes a process holds nothing back, and only others like it take notice of it.
constexpr bool is_passive(Mode mode) { return mode == Mode::observe || mode == Mode::off; }

// What `perf-shim set` asks of a tenant, or of all of them.
struct Order {
  std::optional<std::uint64_t> tenant_id;  // none: the whole host
  std::optional<double> weight;
  std::optional<Mode> mode;
  std::int64_t written_ns = 0;
  std::string tenant;
  std::optional<double> rate_cap_bytes_per_ns;  // zero: no cap
};

inline constexpr std::uint16_t record_version = 1;
inline constexpr std::size_t record_bytes = 256;
using Block = std::array<std::byte, record_bytes>;
using AnnexedBlock = std::array<std::byte, record_bytes + 64 + 32>;

Block encode(const Record& record);
AnnexedBlock encode_with_annex(const Record& record);
Block encode(const Order& order);

// Both take any bytes. What they return is within the ranges that the policy expects.
std::optional<Record> decode(std::span<const std::byte> bytes);
std::optional<Order> decode_order(std::span<const std::byte> bytes);

inline constexpr uid_t root_uid = 0;
inline constexpr std::string_view order_file_prefix = "set.";

// The author is the owner of the file: the one thing about it that cannot be forged.
struct SignedOrder {
  Order order;
  uid_t author;
};

// An IP address, a GID, or "LID 7".
std::string text_of(const PeerId& peer);
// Sixteen hexadecimal digits.
std::string id_text(std::uint64_t id);

// How the names of a tenant's orders begin, or of the host's.
std::string order_prefix_for(std::optional<std::uint64_t> tenant_id);

template <class T>
struct Ruling {
  T value;
  std::string_view reason = "the job's own setting";
};

struct Rulings {
  Ruling<double> weight;
  Ruling<Mode> mode;
  Ruling<double> rate_cap_bytes_per_ns;
};

// Root's order for the host comes first, then root's for the tenant, then that of the process's
// own user unless the setting is locked, then the setting. Anybody else's counts for nothing.
Rulings obey(std::span<const SignedOrder> orders, const Settings& settings, std::uint64_t tenant_id,
             uid_t user);

}  // namespace perf_shim
