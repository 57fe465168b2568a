#include "perf_shim/config/settings.hpp"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <initializer_list>
#include <utility>

namespace perf_shim {
namespace {

constexpr std::string_view variable_prefix = "PERF_SHIM_";

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

// `word` is in lower case.
bool spells(std::string_view text, std::string_view word) {
  return std::ranges::equal(text, word, [](char typed, char wanted) {
    return (typed >= 'A' && typed <= 'Z' ? typed - 'A' + 'a' : typed) == wanted;
  });
}

template <class T>
bool parse_choice(std::string_view text, T& value,
                  std::initializer_list<std::pair<std::string_view, T>> choices) {
  const auto choice =
      std::ranges::find_if(choices, [&](const auto& entry) { return spells(text, entry.first); });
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

bool parse_class(std::string_view text, Settings& settings) {
  return parse_choice(text, settings.declared_class,
                      {{"auto", std::nullopt},
                       {"latency", TenantClass::latency},
                       {"rate", TenantClass::rate},
                       {"bulk", TenantClass::bulk}});
}

bool parse_split_immediate(std::string_view text, Settings& settings) {
  return parse_choice(text, settings.split_immediate,
                      {{"0", false},
                       {"no", false},
                       {"off", false},
                       {"false", false},
                       {"1", true},
                       {"yes", true},
                       {"on", true},
                       {"true", true}});
}

bool parse_weight(std::string_view text, Settings& settings) {
  double weight = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), weight);
  const bool in_range = weight >= min_weight && weight <= max_weight;
  if (error != std::errc{} || end != text.end() || !in_range) return false;
  settings.weight = weight;
  return true;
}

bool parse_chunk(std::string_view text, Settings& settings) {
  if (parse_choice(text, settings.chunk_bytes, {{"auto", 0}})) return true;
  std::uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  std::uint64_t unit_bytes = 0;
  if (error != std::errc{} || !parse_choice(trimmed({end, text.end()}), unit_bytes,
                                            {{"", 1},
                                             {"b", 1},
                                             {"k", 1_KiB},
                                             {"kb", 1_KiB},
                                             {"kib", 1_KiB},
                                             {"m", 1_MiB},
                                             {"mb", 1_MiB},
                                             {"mib", 1_MiB},
                                             {"g", 1_GiB},
                                             {"gb", 1_GiB},
                                             {"gib", 1_GiB}})) {
    return false;
  }
  const std::uint64_t bytes = count * unit_bytes;
  if (bytes < 256 || bytes > 1_GiB) return false;
  settings.chunk_bytes = bytes;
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
    Option{"PERF_SHIM_CLASS", "--class", "auto, latency, rate or bulk", "The job's class",
           parse_class},
    Option{"PERF_SHIM_TENANT", "--tenant", "a name", "Processes with one name share one allowance",
           parse_text<&Settings::tenant>},
    Option{"PERF_SHIM_WEIGHT", "--weight", "a number from 0.001 to 1000", "Relative share",
           parse_weight},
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

std::vector<std::string_view> process_environment() {
  std::vector<std::string_view> entries;
  if (getauxval(AT_SECURE) != 0 || environ == nullptr) return entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

}  // namespace perf_shim
