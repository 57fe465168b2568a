#include "perf_shim/config/settings.hpp"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <stdexcept>
#include <utility>

#include "perf_shim/config/values.hpp"

namespace perf_shim {
namespace {

constexpr std::string_view variable_prefix = "PERF_SHIM_";

template <class T>
bool parse_choice(std::string_view text, T& value,
                  std::initializer_list<std::pair<std::string_view, T>> choices) {
  const auto choice = std::ranges::find_if(
      choices, [&](const auto& entry) { return lower_case(text) == entry.first; });
  if (choice == choices.end()) return false;
  value = choice->second;
  return true;
}

bool parse_mode(std::string_view text, Settings& settings) {
  return parse_choice(text, settings.mode,
                      {{"auto", Mode::automatic},
                       {"always", Mode::always},
                       {"observe", Mode::observe},
                       {"off", Mode::off}});
}

bool parse_backend(std::string_view text, Settings& settings) {
  return parse_choice(text, settings.backend,
                      {{"auto", BackendChoice::automatic},
                       {"software", BackendChoice::software},
                       {"mlx5", BackendChoice::mlx5}});
}

bool parse_tenant_class(std::string_view text, std::optional<TenantClass>& value) {
  return parse_choice(text, value,
                      {{"latency", TenantClass::latency},
                       {"rate", TenantClass::rate},
                       {"bulk", TenantClass::bulk}});
}

bool parse_class(std::string_view text, Settings& settings) {
  std::optional<TenantClass> declared;
  bool each_qp = false;
  if (!parse_tenant_class(text, declared) &&
      !parse_choice(text, each_qp, {{"auto", false}, {"per-qp", true}, {"per_qp", true}})) {
    return false;
  }
  settings.declared_class = declared;
  settings.classes_each_qp = each_qp;
  return true;
}

bool parse_rate_cap(std::string_view text, Settings& settings) {
  if (parse_choice(text, settings.rate_cap_bytes_per_ns, {{"none", 0}, {"off", 0}, {"0", 0}})) {
    return true;
  }
  const double bytes_per_ns = parse_bytes_per_ns(text).value_or(0);
  if (bytes_per_ns < 1e6 / 8 / 1_s || bytes_per_ns > 1e13 / 8 / 1_s) return false;
  settings.rate_cap_bytes_per_ns = bytes_per_ns;
  return true;
}

bool parse_latency_target(std::string_view text, Settings& settings) {
  if (parse_choice(text, settings.latency_target_ns, {{"none", 0}, {"off", 0}})) return true;
  const auto target_ns = parse_ns(text);
  if (!target_ns || *target_ns > 1_s) return false;
  settings.latency_target_ns = static_cast<std::int64_t>(*target_ns);
  return true;
}

template <auto Field, int MaxNumber>
bool parse_class_map(std::string_view text, Settings& settings) {
  std::array<std::optional<std::uint8_t>, 4> numbers;
  if (lower_case(text) == "none" || lower_case(text) == "off") text = {};
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(','));
    text.remove_prefix(std::min(item.size() + 1, text.size()));
    const std::size_t divider = item.find_first_of("=:");
    std::optional<TenantClass> named;
    if (divider == std::string_view::npos ||
        !parse_tenant_class(trimmed(item.substr(0, divider)), named)) {
      return false;
    }
    const auto number = parse_whole(item.substr(divider + 1));
    if (!named || !number || *number > MaxNumber) return false;
    numbers[static_cast<std::size_t>(*named)] = static_cast<std::uint8_t>(*number);
  }
  settings.*Field = numbers;
  return true;
}

bool parse_split_immediate(std::string_view text, Settings& settings) {
  const auto answer = parse_yes_no(text);
  settings.split_immediate = answer.value_or(settings.split_immediate);
  return answer.has_value();
}

bool parse_weight(std::string_view text, Settings& settings) {
  const double weight = parse_number(text).value_or(0);
  if (weight < min_weight || weight > max_weight) return false;
  settings.weight = weight;
  return true;
}

bool parse_chunk(std::string_view text, Settings& settings) {
  if (parse_choice(text, settings.chunk_bytes, {{"auto", 0}})) return true;
  const double bytes = parse_bytes(text).value_or(0);
  if (bytes < 256 || bytes > 1_GiB) return false;
  settings.chunk_bytes = static_cast<std::uint64_t>(bytes);
  return true;
}

bool parse_log(std::string_view text, Settings& settings) {
  if (!parse_choice(text, settings.log, {{"none", "none"}, {"stderr", "stderr"}})) {
    settings.log = text;
  }
  return true;
}

template <std::string Settings::*Field>
bool parse_text(std::string_view text, Settings& settings) {
  settings.*Field = text;
  return true;
}

constexpr std::array option_table{
    Option{"PERF_SHIM_MODE", "--mode", "auto, always, observe or off", "When to act", parse_mode},
    Option{"PERF_SHIM_BACKEND", "--backend", "auto, software or mlx5", "How to yield and pause",
           parse_backend},
    Option{"PERF_SHIM_CLASS", "--class", "auto, per-qp, latency, rate or bulk", "The job's class",
           parse_class},
    Option{"PERF_SHIM_TENANT", "--tenant", "a name", "Processes with one name share one allowance",
           parse_text<&Settings::tenant>},
    Option{"PERF_SHIM_WEIGHT", "--weight", "a number from 0.001 to 1000", "Relative share",
           parse_weight},
    Option{"PERF_SHIM_RATE_CAP", "--rate-cap",
           "none, or a rate from 1Mbit such as 10Gbit or 1.25GB/s", "The tenant's highest rate",
           parse_rate_cap},
    Option{"PERF_SHIM_LATENCY_TARGET", "--latency-target", "none, or a time up to 1s such as 20us",
           "The added delay that the job accepts", parse_latency_target},
    Option{"PERF_SHIM_TRAFFIC_CLASS", "--traffic-class",
           "none, or numbers up to 255 as in latency=160,bulk=32",
           "The RoCE traffic class of each class",
           parse_class_map<&Settings::traffic_classes, 255>},
    Option{"PERF_SHIM_SERVICE_LEVEL", "--service-level",
           "none, or numbers up to 15 as in latency=1,bulk=0", "The service level of each class",
           parse_class_map<&Settings::service_levels, 15>},
    Option{"PERF_SHIM_CHUNK", "--chunk", "auto, or a size from 256 to 1G such as 16K",
           "Sub-WR size", parse_chunk},
    Option{"PERF_SHIM_SPLIT_IMM", "--split-imm", "0 or 1",
           "Also split WRITE_WITH_IMM, which changes the receiver's byte_len",
           parse_split_immediate},
    Option{"PERF_SHIM_DIR", "--dir", "a directory", "The host board",
           parse_text<&Settings::board_directory>},
    Option{"PERF_SHIM_LOG", "--log", "none, stderr or a path (%p is the PID)", "The decision log",
           parse_log},
};

std::string_view value_of(std::span<const std::string_view> environment, std::string_view name) {
  for (const std::string_view entry : environment) {
    if (entry.starts_with(name) && entry.substr(name.size()).starts_with('=')) {
      return trimmed(entry.substr(name.size() + 1));
    }
  }
  return {};
}

std::string scheduler_job_name(std::span<const std::string_view> environment) {
  if (const auto job = value_of(environment, "SLURM_JOB_ID"); !job.empty()) {
    return "slurm:" + std::string(job);
  }
  const auto pod = value_of(environment, "HOSTNAME");
  if (!pod.empty() && !value_of(environment, "KUBERNETES_SERVICE_HOST").empty()) {
    return "pod:" + std::string(pod);
  }
  return {};
}

}  // namespace

std::string_view name_of(Mode mode) {
  return std::array{"auto", "always", "observe", "off"}[static_cast<std::size_t>(mode)];
}

std::span<const Option> options() { return option_table; }

Settings read_settings(std::span<const std::string_view> environment,
                       std::vector<std::string>& problems) {
  Settings settings;
  settings.tenant = scheduler_job_name(environment);
  for (const std::string_view entry : environment) {
    if (!entry.starts_with(variable_prefix)) continue;
    const std::string name(entry.substr(0, entry.find('=')));
    const std::string_view value = value_of(environment, name);
    const auto* option = std::ranges::find(option_table, name, &Option::variable);
    if (option == option_table.end()) {
      problems.push_back(name + " is not a setting");
    } else if (!value.empty() && !option->parse(value, settings)) {
      problems.push_back(name + " is \"" + std::string(value) + "\" but must be " +
                         std::string(option->accepted));
    }
  }
  return settings;
}

Settings command_settings() {
  std::vector<std::string> problems;
  Settings settings = read_settings(process_environment(), problems);
  if (!problems.empty()) throw std::runtime_error(problems.front());
  return settings;
}

std::vector<std::string_view> process_environment() {
  std::vector<std::string_view> entries;
  if (getauxval(AT_SECURE) != 0 || environ == nullptr) return entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

}  // namespace perf_shim
