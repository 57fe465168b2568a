// The table of options, and the types of their values.
#include <algorithm>
#include <array>
#include <charconv>

#include "perf_shim/config/settings.hpp"
#include "perf_shim/config/values.hpp"

namespace perf_shim {
namespace {

// Each type has `accepted`, `parse` and `show`. It parses whatever it shows.

std::string word_of(std::string_view text) { return lower_case(without_quotes(text)); }

bool means_none(std::string_view text) {
  return word_of(text) == "none" || parse_yes_no(without_quotes(text)) == false;
}

std::string decimal(double number) {
  std::array<char, 32> digits{};
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), number, std::chars_format::general, 12).ptr};
}

// The names are in the order of the enumerators.
template <class Enum, const auto& Names>
struct Choice {
  static std::optional<Enum> parse(std::string_view text) {
    const auto* name = std::ranges::find(Names, word_of(text));
    if (name == Names.end()) return std::nullopt;
    return static_cast<Enum>(name - Names.begin());
  }
  static std::string show(Enum value) { return Names[static_cast<std::size_t>(value)]; }
};

constexpr std::array mode_names{"auto", "always", "observe", "off"};
struct ModeType : Choice<Mode, mode_names> {
  static constexpr auto accepted = "auto, always, observe or off";
};

constexpr std::array backend_names{"auto", "software", "mlx5"};
struct BackendType : Choice<BackendChoice, backend_names> {
  static constexpr auto accepted = "auto, software or mlx5";
};

// No job can declare itself idle.
constexpr std::array class_names{"auto", "latency", "rate", "bulk"};
using ClassName = Choice<TenantClass, class_names>;

constexpr std::array split_names{"auto", "yes", "no"};
struct SplitType : Choice<SplitImmediate, split_names> {
  static constexpr auto accepted = "auto, yes or no";
  static std::optional<SplitImmediate> parse(std::string_view text) {
    const auto answer = parse_yes_no(word_of(text));
    if (!answer) return Choice::parse(text);
    return *answer ? SplitImmediate::yes : SplitImmediate::no;
  }
};

struct WeightType {
  static constexpr auto accepted = "a number from 0.001 to 1000";
  static std::optional<double> parse(std::string_view text) {
    const auto weight = parse_number(word_of(text));
    return weight >= min_weight && weight <= max_weight ? weight : std::nullopt;
  }
  static std::string show(double weight) { return decimal(weight); }
};

struct ChunkType {
  static constexpr auto accepted = "auto, or a size from 256 to 1G such as 16K";
  static std::optional<std::uint64_t> parse(std::string_view text) {
    if (word_of(text) == "auto") return 0;
    const double bytes = parse_bytes(word_of(text)).value_or(0);
    if (bytes < 256 || bytes > 1_GiB) return std::nullopt;
    return static_cast<std::uint64_t>(bytes);
  }
  static std::string show(std::uint64_t bytes) {
    if (bytes == 0) return "auto";
    return bytes % 1_KiB == 0 ? std::to_string(bytes / 1_KiB) + 'K' : std::to_string(bytes);
  }
};

struct RateType {
  static constexpr auto accepted =
      "none, or a rate from 1Mbit to 10Tbit such as 10Gbit or 1.25GB/s";
  static std::optional<double> parse(std::string_view text) {
    if (means_none(text)) return 0;
    const double gbps = 8 * parse_bytes_per_ns(without_quotes(text)).value_or(0);
    if (gbps < 0.001 || gbps > 10000) return std::nullopt;
    return gbps / 8;
  }
  static std::string show(double bytes_per_ns) {
    const double gbps = 8 * bytes_per_ns;
    if (gbps == 0) return "none";
    return gbps < 1 ? decimal(1000 * gbps) + "Mbit" : decimal(gbps) + "Gbit";
  }
};

struct DelayType {
  static constexpr auto accepted = "none, or a time up to 1s such as 20us";
  static std::optional<std::int64_t> parse(std::string_view text) {
    if (means_none(text)) return 0;
    const auto delay_ns = parse_ns(word_of(text));
    if (!delay_ns || *delay_ns > 1_s) return std::nullopt;
    return static_cast<std::int64_t>(*delay_ns);
  }
  static std::string show(std::int64_t delay_ns) {
    return delay_ns == 0 ? "none" : decimal(static_cast<double>(delay_ns) / 1_us) + "us";
  }
};

template <int MaxNumber>
struct ClassMap {
  using Numbers = decltype(Settings::traffic_classes);

  static std::optional<Numbers> parse(std::string_view text) {
    Numbers numbers;
    if (means_none(text)) return numbers;
    for (const std::string& item : split_list(without_quotes(text))) {
      const std::size_t divider = item.find_first_of("=:");
      const auto named = ClassName::parse(item.substr(0, divider)).value_or(TenantClass::idle);
      const auto number = parse_whole(item.substr(divider + 1));
      auto& slot = numbers[static_cast<std::size_t>(named)];
      if (named == TenantClass::idle || slot || !number || *number > MaxNumber) return std::nullopt;
      slot = static_cast<std::uint8_t>(*number);
    }
    return numbers;
  }

  static std::string show(const Numbers& numbers) {
    std::string list;
    for (std::size_t index = 0; index < numbers.size(); ++index) {
      if (!numbers[index]) continue;
      list.append(",")
          .append(class_names[index])
          .append("=")
          .append(std::to_string(*numbers[index]));
    }
    return list.empty() ? "none" : list.substr(1);
  }
};
struct TrafficClassesType : ClassMap<255> {
  static constexpr auto accepted = "none, or numbers up to 255 as in latency=160,rate=96,bulk=32";
};
struct ServiceLevelsType : ClassMap<15> {
  static constexpr auto accepted = "none, or numbers up to 15 as in latency=2,rate=1,bulk=0";
};

struct Text {
  static std::optional<std::string> parse(std::string_view text) { return std::string(text); }
  static std::string show(const std::string& text) { return text; }
};
struct NameType : Text {
  static constexpr auto accepted = "a name";
};
struct PathType : Text {
  static constexpr auto accepted = "a path";
  static std::optional<std::string> parse(std::string_view text) {
    return std::string(without_quotes(text));
  }
};
struct LogType : Text {
  static constexpr auto accepted = "none, stderr, or a path in which %p is the PID";
  static std::optional<std::string> parse(std::string_view text) {
    if (means_none(text)) return "none";
    return word_of(text) == "stderr" ? "stderr" : PathType::parse(text);
  }
};

template <auto Field, class Type>
constexpr Option typed_option(std::string_view variable, std::string_view meaning) {
  return {variable, Type::accepted, meaning,
          [](std::string_view text, Settings& settings) {
            auto value = Type::parse(text);
            if (value) settings.*Field = std::move(*value);
            return value.has_value();
          },
          [](const Settings& settings) { return Type::show(settings.*Field); }};
}

// It has two fields.
constexpr Option class_option{
    "PERF_SHIM_CLASS", "auto, per-qp, latency, rate or bulk",
    "The job's class. auto and per-qp go by the traffic of the process or of each QP; a declared "
    "latency or rate job is protected whenever it sends, and is never paced",
    [](std::string_view text, Settings& settings) {
      const bool each_qp = word_of(text) == "per-qp" || word_of(text) == "per_qp";
      const auto named = ClassName::parse(text);
      if (!named && !each_qp) return false;
      settings.declared_class = named == TenantClass::idle ? std::nullopt : named;
      settings.classes_each_qp = each_qp;
      return true;
    },
    [](const Settings& settings) {
      return settings.classes_each_qp
                 ? std::string("per-qp")
                 : ClassName::show(settings.declared_class.value_or(TenantClass::idle));
    }};

constexpr std::array<std::pair<std::string_view, bool Profiles::*>, 3> profile_names{
    {{"nccl", &Profiles::nccl}, {"ucx", &Profiles::ucx}, {"libfabric", &Profiles::libfabric}}};

// It adds to the earlier value, so that a job which names one library keeps the site's others.
constexpr Option profile_option{
    "PERF_SHIM_PROFILE", "none, nccl, ucx or libfabric",
    "Libraries whose own variables are set to suit the shim. A list adds to the profiles named "
    "before it, and none drops those",
    [](std::string_view text, Settings& settings) {
      Profiles profiles = settings.profiles;
      for (const std::string& word : split_words(word_of(text))) {
        const auto* named =
            std::ranges::find(profile_names, word, [](const auto& entry) { return entry.first; });
        if (named != profile_names.end()) {
          profiles.*named->second = true;
        } else if (means_none(word)) {
          profiles = {};
        } else {
          return false;
        }
      }
      settings.profiles = profiles;
      return true;
    },
    [](const Settings& settings) {
      std::string list;
      for (const auto& [name, field] : profile_names) {
        if (settings.profiles.*field) list.append(",").append(name);
      }
      return list.empty() ? "none" : list.substr(1);
    }};

constexpr std::array option_table{
    typed_option<&Settings::mode, ModeType>(
        "PERF_SHIM_MODE",
        "When to act. auto paces only under contention; always acts as if a latency tenant were "
        "present; observe logs its decisions and holds nothing back; off hooks nothing"),
    typed_option<&Settings::tenant, NameType>(
        "PERF_SHIM_TENANT",
        "Processes with one name share one allowance. Without a name, the tenant is the Slurm job, "
        "else the Kubernetes pod, else the process"),
    class_option,
    typed_option<&Settings::weight, WeightType>("PERF_SHIM_WEIGHT", "The tenant's relative share"),
    typed_option<&Settings::rate_cap_bytes_per_ns, RateType>(
        "PERF_SHIM_RATE_CAP", "The tenant's highest rate on each port, in each direction"),
    typed_option<&Settings::latency_target_ns, DelayType>(
        "PERF_SHIM_LATENCY_TARGET",
        "The added delay that this job accepts, which lets bulk tenants run faster"),
    typed_option<&Settings::traffic_classes, TrafficClassesType>(
        "PERF_SHIM_TRAFFIC_CLASS",
        "The RoCE traffic class for each declared class, applied when a QP is connected"),
    typed_option<&Settings::service_levels, ServiceLevelsType>(
        "PERF_SHIM_SERVICE_LEVEL",
        "The service level for each declared class, applied when a QP is connected"),
    typed_option<&Settings::backend, BackendType>(
        "PERF_SHIM_BACKEND",
        "Who yields and pauses: the CPU, or an mlx5 NIC that passes the self-test"),
    typed_option<&Settings::chunk_bytes, ChunkType>(
        "PERF_SHIM_CHUNK",
        "The size of a piece. READ pieces are larger if max_rd_atomic of them would not fill the "
        "window"),
    typed_option<&Settings::split_immediate, SplitType>(
        "PERF_SHIM_SPLIT_IMM",
        "Whether to split WRITE_WITH_IMM, which makes the receiver's byte_len that of the last "
        "piece. auto does so for NCCL and Gloo, where their receivers ignore it"),
    profile_option,
    typed_option<&Settings::board_directory, PathType>(
        "PERF_SHIM_DIR", "The host board's directory. Jobs in containers must share it"),
    typed_option<&Settings::log, LogType>("PERF_SHIM_LOG", "Where the decision log goes"),
    typed_option<&Settings::config_file, PathType>("PERF_SHIM_CONFIG", "A file with more settings"),
};

}  // namespace

std::string_view name_of(Mode mode) { return mode_names[static_cast<std::size_t>(mode)]; }

std::string Option::key() const { return lower_case(variable.substr(variable_prefix.size())); }

std::string Option::flag() const { return "--" + replaced(key(), "_", "-"); }

std::span<const Option> options() { return option_table; }

const Option* find_option(std::string_view key) {
  const auto* option = std::ranges::find(option_table, key, &Option::key);
  return option != option_table.end() ? option : nullptr;
}

}  // namespace perf_shim
