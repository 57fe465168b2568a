#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

enum class Mode : std::uint8_t { automatic, always, observe, off };
enum class BackendChoice : std::uint8_t { automatic, software, mlx5 };
enum class SplitImmediate : std::uint8_t { automatic, yes, no };

enum class SpreadPaths : std::uint8_t { no, connect, move };

std::string_view name_of(Mode mode);
std::string rate_cap_text(double bytes_per_ns);  // as a user would type it

inline constexpr double min_weight = 0.001;
inline constexpr double max_weight = 1000;
inline constexpr double min_rate_cap_bytes_per_ns = 0.001 / 8;

struct Profiles {
  bool nccl = false;  // changes nothing, since split_imm = auto needs no help
  bool ucx = false;
  bool libfabric = false;

  [[nodiscard]] bool set_variables() const { return ucx || libfabric; }
  [[nodiscard]] bool include(const Profiles& others) const {
    return nccl >= others.nccl && ucx >= others.ucx && libfabric >= others.libfabric;
  }
};

using NumbersByClass = std::array<std::optional<std::uint8_t>, 4>;

struct Settings {
  Mode mode = Mode::automatic;
  BackendChoice backend = BackendChoice::automatic;
  std::optional<TenantClass> declared_class;
  std::string tenant;  // empty: the process is a tenant of its own
  double weight = 1;
  std::uint64_t chunk_bytes = 0;  // zero: automatic
  SplitImmediate split_immediate = SplitImmediate::automatic;
  Profiles profiles;
  std::string board_directory = "/dev/shm/perf-shim";
  std::string log = "none";
  std::string config_file;

  double rate_cap_bytes_per_ns = 0;    // for the tenant, per port and direction; zero: none
  std::int64_t latency_target_ns = 0;  // the added delay that the job accepts; zero: none
  std::int64_t fabric_target_ns = 0;   // the queueing that it may cause beyond its port; zero: any
  SpreadPaths spread_paths = SpreadPaths::no;
  bool classes_each_qp = false;
  bool spins = false;
  bool schedules_ucx = true;
  NumbersByClass traffic_classes;
  NumbersByClass service_levels;
  // The administrator has fixed these, so `perf-shim set` changes them only for root.
  bool weight_is_locked = false;
  bool mode_is_locked = false;
  bool rate_cap_is_locked = false;
};

inline bool is_declared_sensitive(const Settings& settings) {
  return settings.declared_class == TenantClass::latency ||
         settings.declared_class == TenantClass::rate;
}

inline constexpr std::string_view variable_prefix = "PERF_SHIM_";

// One row of the table behind the variables, the keys, the flags, their help and the manual.
struct Option {
  std::string_view variable;  // PERF_SHIM_RATE_CAP
  std::string_view accepted;
  std::string_view meaning;
  bool (*parse)(std::string_view text, Settings& settings);  // false: refused, and nothing changed
  std::string (*show)(const Settings& settings);

  [[nodiscard]] std::string key() const;   // rate_cap
  [[nodiscard]] std::string flag() const;  // --rate-cap
};

std::span<const Option> options();
const Option* find_option(std::string_view key);  // null if there is none

}  // namespace perf_shim
