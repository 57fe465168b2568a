// The table of options, and the types of their values.
#include <algorithm>

#include "perf_shim/config/settings.hpp"
#include "perf_shim/config/values.hpp"

namespace perf_shim {
namespace {

// Each kind of value has a pair of functions. The first parses whatever the second shows.

std::string word_of(std::string_view text) { return lower_case(without_quotes(text)); }

bool means_none(std::string_view text) {
  return word_of(text) == "none" || parse_yes_no(without_quotes(text)) == false;
}

// In the order of the enumerators.
constexpr std::array mode_names{"auto", "always", "observe", "off"};
constexpr std::array backend_names{"auto", "software", "mlx5"};
constexpr std::array class_names{"auto", "latency", "rate", "bulk"};  // no job can declare idleness
constexpr std::array split_names{"auto", "yes", "no"};
constexpr std::array spread_names{"no", "connect", "move"};

template <const auto& Names, class Enum>
bool parse_choice(std::string_view text, Enum& value) {
  const auto* name = std::ranges::find(Names, word_of(text));
  if (name != Names.end()) value = static_cast<Enum>(name - Names.begin());
  return name != Names.end();
}
template <const auto& Names, class Enum>
std::string show_choice(Enum value) {
  return Names[static_cast<std::size_t>(value)];
}

bool parse_split(std::string_view text, SplitImmediate& value) {
  if (const auto answer = parse_yes_no(word_of(text))) text = *answer ? "yes" : "no";
  return parse_choice<split_names>(text, value);
}

bool parse_spread(std::string_view text, SpreadPaths& value) {
  if (parse_yes_no(word_of(text)) == true) text = "connect";
  return parse_choice<spread_names>(means_none(text) ? "no" : text, value);
}

bool parse_flag(std::string_view text, bool& value) {
  const std::optional<bool> answer = parse_yes_no(word_of(text));
  value = answer == true;
  return answer.has_value();
}
std::string show_flag(bool value) { return value ? "yes" : "no"; }

// The class has two fields.
bool parse_class(std::string_view text, Settings& settings) {
  TenantClass named = TenantClass::idle;
  const bool each_qp = word_of(text) == "per-qp" || word_of(text) == "per_qp";
  if (!each_qp && !parse_choice<class_names>(text, named)) return false;
  settings.classes_each_qp = each_qp;
  settings.declared_class = named != TenantClass::idle ? std::optional(named) : std::nullopt;
  return true;
}
std::string show_class(const Settings& settings) {
  if (settings.classes_each_qp) return "per-qp";
  return show_choice<class_names>(settings.declared_class.value_or(TenantClass::idle));
}

bool parse_weight(std::string_view text, double& weight) {
  weight = parse_number(word_of(text)).value_or(0);
  return weight >= min_weight && weight <= max_weight;
}

bool parse_chunk(std::string_view text, std::uint64_t& bytes) {
  const double given = parse_bytes(word_of(text)).value_or(0);
  bytes = given >= 256 && given <= 1_GiB ? static_cast<std::uint64_t>(given) : 0;
  return bytes > 0 || word_of(text) == "auto";
}
std::string show_chunk(std::uint64_t bytes) {
  if (bytes == 0) return "auto";
  return bytes % 1_KiB == 0 ? std::to_string(bytes / 1_KiB) + 'K' : std::to_string(bytes);
}

bool parse_rate(std::string_view text, double& bytes_per_ns) {
  bytes_per_ns = parse_bytes_per_ns(without_quotes(text)).value_or(0);
  const double gbps = 8 * bytes_per_ns;
  return means_none(text) || (bytes_per_ns >= min_rate_cap_bytes_per_ns && gbps <= 10000);
}
std::string show_rate(double bytes_per_ns) {
  const double gbps = 8 * bytes_per_ns;
  if (gbps == 0) return "none";
  return gbps < 1 ? decimal(1000 * gbps) + "Mbit" : decimal(gbps) + "Gbit";
}

bool parse_delay(std::string_view text, std::int64_t& delay_ns) {
  const std::optional<double> given_ns = parse_ns(means_none(text) ? "0" : word_of(text));
  if (!given_ns || *given_ns > 1_s) return false;
  delay_ns = static_cast<std::int64_t>(*given_ns);
  return true;
}
std::string show_delay(std::int64_t delay_ns) {
  return delay_ns == 0 ? "none" : decimal(static_cast<double>(delay_ns) / 1_us) + "us";
}

template <int MaxNumber>
bool parse_numbers(std::string_view text, NumbersByClass& numbers) {
  numbers = {};
  if (means_none(text)) return true;
  for (const std::string& item : split_list(without_quotes(text))) {
    const std::size_t divider = item.find_first_of("=:");
    TenantClass named = TenantClass::idle;
    parse_choice<class_names>(item.substr(0, divider), named);
    const auto number = parse_whole(item.substr(divider + 1));
    auto& slot = numbers[static_cast<std::size_t>(named)];
    if (named == TenantClass::idle || slot || !number || *number > MaxNumber) return false;
    slot = static_cast<std::uint8_t>(*number);
  }
  return true;
}
std::string show_numbers(const NumbersByClass& numbers) {
  std::string list;
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    if (numbers[index])
      list += std::string(",") + class_names[index] + '=' + std::to_string(*numbers[index]);
  }
  return list.empty() ? "none" : list.substr(1);
}

bool parse_name(std::string_view text, std::string& name) {
  name = text;
  return true;
}
bool parse_path(std::string_view text, std::string& path) {
  return parse_name(without_quotes(text), path);
}
bool parse_log(std::string_view text, std::string& destination) {
  if (means_none(text)) text = "none";
  return parse_path(word_of(text) == "stderr" ? "stderr" : text, destination);
}
std::string show_text(const std::string& text) { return text; }

constexpr std::array<std::pair<std::string_view, bool Profiles::*>, 3> profile_names{
    {{"nccl", &Profiles::nccl}, {"ucx", &Profiles::ucx}, {"libfabric", &Profiles::libfabric}}};

// It adds to the earlier value, so that a job which names one library keeps the site's others.
bool parse_profiles(std::string_view text, Profiles& profiles) {
  for (const std::string& word : split_words(word_of(text))) {
    const auto* named = std::ranges::find(profile_names, word, [](auto row) { return row.first; });
    if (named != profile_names.end()) {
      profiles.*named->second = true;
    } else if (means_none(word)) {
      profiles = {};
    } else {
      return false;
    }
  }
  return true;
}
std::string show_profiles(const Profiles& profiles) {
  std::string list;
  for (const auto& [name, field] : profile_names) {
    if (profiles.*field) list.append(",").append(name);
  }
  return list.empty() ? "none" : list.substr(1);
}

// `Parse` works on a copy of the field, so it may spoil that when it refuses.
template <auto Field, auto Parse, auto Show>
constexpr Option option_for(const char* variable, const char* accepted, const char* meaning) {
  return {variable, accepted, meaning,
          [](std::string_view text, Settings& settings) {
            auto value = settings.*Field;
            if (!Parse(text, value)) return false;
            settings.*Field = std::move(value);
            return true;
          },
          [](const Settings& settings) { return Show(settings.*Field); }};
}

constexpr std::array option_table{
    option_for<&Settings::mode, parse_choice<mode_names, Mode>, show_choice<mode_names, Mode>>(
        "PERF_SHIM_MODE", "auto, always, observe or off",
        "When to act. auto paces only under contention; always acts as if a latency tenant were "
        "present; observe logs its decisions and holds nothing back; off hooks nothing"),
    option_for<&Settings::tenant, parse_name, show_text>(
        "PERF_SHIM_TENANT", "a name",
        "Processes with one name share one allowance. Without a name, the tenant is the Slurm job, "
        "else the Kubernetes pod, else the process"),
    Option{"PERF_SHIM_CLASS", "auto, per-qp, latency, rate or bulk",
           "The job's class. auto and per-qp go by the traffic of the process or of each QP; a "
           "declared latency or rate job is protected whenever it sends, and is never paced",
           parse_class, show_class},
    option_for<&Settings::weight, parse_weight, decimal>(
        "PERF_SHIM_WEIGHT", "a number from 0.001 to 1000", "The tenant's relative share"),
    option_for<&Settings::rate_cap_bytes_per_ns, parse_rate, show_rate>(
        "PERF_SHIM_RATE_CAP", "none, or a rate from 1Mbit to 10Tbit such as 10Gbit or 1.25GB/s",
        "The tenant's highest rate on each port, in each direction"),
    option_for<&Settings::latency_target_ns, parse_delay, show_delay>(
        "PERF_SHIM_LATENCY_TARGET", "none, or a time up to 1s such as 20us",
        "The added delay that this job accepts. Bulk tenants keep to it even at the cost of their "
        "rate"),
    option_for<&Settings::fabric_target_ns, parse_delay, show_delay>(
        "PERF_SHIM_FABRIC_TARGET", "none, or a time up to 1s such as 10us",
        "The queueing that this job's bulk may cause on the way to or from a peer. Give all hosts "
        "the same"),
    option_for<&Settings::spread_paths, parse_spread, show_choice<spread_names, SpreadPaths>>(
        "PERF_SHIM_SPREAD_PATHS", "no, connect or move",
        "Whether each RoCE v2 QP gets a source port of its own when it connects. With a fabric "
        "target, move also gives it another if its path stays slow"),
    option_for<&Settings::traffic_classes, parse_numbers<255>, show_numbers>(
        "PERF_SHIM_TRAFFIC_CLASS", "none, or numbers up to 255 as in latency=160,rate=96,bulk=32",
        "The RoCE traffic class for each declared class, applied when a QP is connected"),
    option_for<&Settings::service_levels, parse_numbers<15>, show_numbers>(
        "PERF_SHIM_SERVICE_LEVEL", "none, or numbers up to 15 as in latency=2,rate=1,bulk=0",
        "The service level for each declared class, applied when a QP is connected"),
    option_for<&Settings::backend, parse_choice<backend_names, BackendChoice>,
               show_choice<backend_names, BackendChoice>>(
        "PERF_SHIM_BACKEND", "auto, software or mlx5",
        "Who yields and pauses: the CPU, or an mlx5 NIC that passes the self-test"),
    option_for<&Settings::chunk_bytes, parse_chunk, show_chunk>(
        "PERF_SHIM_CHUNK", "auto, or a size from 256 to 1G such as 16K",
        "The size of a piece. READ pieces are larger if max_rd_atomic of them would not fill the "
        "window"),
    option_for<&Settings::split_immediate, parse_split, show_choice<split_names, SplitImmediate>>(
        "PERF_SHIM_SPLIT_IMM", "auto, yes or no",
        "Whether to split WRITE_WITH_IMM, which makes the receiver's byte_len that of the last "
        "piece. auto does so for NCCL and Gloo, where their receivers ignore it"),
    option_for<&Settings::spins, parse_flag, show_flag>(
        "PERF_SHIM_SPIN", "yes or no",
        "Whether the shim's thread may take a core to poll for a job that sleeps or polls seldom, "
        "while it protects a neighbour. For NICs that cannot keep a pace"),
    option_for<&Settings::schedules_ucx, parse_flag, show_flag>(
        "PERF_SHIM_UCX", "yes or no",
        "Whether to schedule UCX's rc_mlx5 transport, which bypasses verbs, through its own table "
        "of operations"),
    option_for<&Settings::profiles, parse_profiles, show_profiles>(
        "PERF_SHIM_PROFILE", "none, nccl, ucx or libfabric",
        "Libraries whose own variables are set to suit the shim. A list adds to the profiles named "
        "before it, and none drops those"),
    option_for<&Settings::board_directory, parse_path, show_text>(
        "PERF_SHIM_DIR", "a path", "The host board's directory. Jobs in containers must share it"),
    option_for<&Settings::log, parse_log, show_text>(
        "PERF_SHIM_LOG",
        "none, stderr, or a path in which %p is the PID, %h the host and %t the tenant",
        "Where the decision log goes"),
    option_for<&Settings::config_file, parse_path, show_text>("PERF_SHIM_CONFIG", "a path",
                                                              "A file with more settings"),
};

}  // namespace

std::string_view name_of(Mode mode) { return mode_names[static_cast<std::size_t>(mode)]; }

std::string rate_cap_text(double bytes_per_ns) { return show_rate(bytes_per_ns); }

std::string Option::key() const { return lower_case(variable.substr(variable_prefix.size())); }

std::string Option::flag() const { return "--" + replaced(key(), "_", "-"); }

std::span<const Option> options() { return option_table; }

const Option* find_option(std::string_view key) {
  const auto* option = std::ranges::find(option_table, key, &Option::key);
  return option != option_table.end() ? option : nullptr;
}

}  // namespace perf_shim
