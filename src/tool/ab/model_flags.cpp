#include "model_flags.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <stdexcept>

#include "perf_shim/base/units.hpp"
#include "perf_shim/config/values.hpp"

namespace perf_shim::cli {
namespace {

using nic::Profile;

constexpr std::array<ModelFlag, 6> numeric_model_flags{{
    {"--cpu-factor", "cpu_factor", "Multiplies the modelled host's CPU times",
     [](Profile& profile) -> double& { return profile.host.cpu_factor; }, false, 0.1, 100},
    {"--doorbell", "doorbell_ns", "The modelled CPU time of a doorbell",
     [](Profile& profile) -> double& { return profile.host.doorbell_cpu_ns; }, true, 0, 100_us},
    {"--wake-up", "wake_up_ns", "The modelled time until a sleeping thread runs",
     [](Profile& profile) -> double& { return profile.host.wake_up_ns; }, true, 100, 1_ms},
    {"--wait-cost", "wait_cost_ns", "The modelled NIC's time for a WAIT",
     [](Profile& profile) -> double& { return profile.wait_ns; }, true, 1, 10_us},
    {"--ack-delay", "ack_delay_ns", "The modelled timer for ACKs of large requests",
     [](Profile& profile) -> double& { return profile.ack_delay_ns; }, true, 0, 1_ms},
    {"--payload-fetch", "payload_fetch_ns", "The modelled time to fetch a large payload",
     [](Profile& profile) -> double& { return profile.payload_fetch_ns; }, true, 0, 100_us},
}};

// parse_ns() rounds, and a WAIT takes 80.6 ns.
std::optional<double> parse_exact_ns(const std::string& text) {
  const std::string word = lower_case(trimmed(text));
  return word.ends_with("ns") ? parse_number(word.substr(0, word.size() - 2)) : parse_ns(word);
}

auto entry_named(const auto& table, const std::string& name) {
  const auto found = std::ranges::find(table, name, [](const auto& entry) { return entry.first; });
  if (found == table.end()) throw std::runtime_error("the model has no " + name);
  return found->second;
}

}  // namespace

void ModelFlag::set(Profile& profile, const std::string& text) const {
  const std::optional<double> value = is_time ? parse_exact_ns(text) : parse_number(text);
  if (!value || *value < least || *value > most) {
    throw std::runtime_error(
        refusal(name, text,
                fmt::format("{} from {} to {}", is_time ? "a time" : "a number", text_of(least),
                            text_of(most))));
  }
  field(profile) = *value;
}

std::string ModelFlag::text_of(double value) const {
  if (!is_time) return fmt::format("{:g}", value);
  if (value >= 1_ms) return fmt::format("{:g}ms", value / 1_ms);
  return value >= 1_us ? fmt::format("{:g}us", value / 1_us) : fmt::format("{:g}ns", value);
}

std::span<const ModelFlag> model_flags() { return numeric_model_flags; }

std::string_view variant_name(nic::Variant variant) {
  return std::ranges::find(nic::variant_names, variant,
                           [](const auto& entry) { return entry.second; })
      ->first;
}

std::string changed_model_flags(const Profile& profile) {
  const Profile usual;
  std::string text;
  for (const ModelFlag& flag : model_flags()) {
    const double value = flag.value_in(profile);
    if (value != flag.value_in(usual))
      text += fmt::format(" {} {}", flag.name, flag.text_of(value));
  }
  if (profile.host.stalls) text += " --stalls";
  if (profile.variant != usual.variant)
    text += fmt::format(" --variant {}", variant_name(profile.variant));
  return std::string(trimmed(text));
}

Profile profile_from_flags(const std::string& flags) {
  Profile profile;
  std::istringstream words(flags);
  for (std::string name; words >> name;) {
    std::string value;
    if (name != "--stalls") words >> value;
    const auto* flag = std::ranges::find(numeric_model_flags, name, &ModelFlag::name);
    if (flag != numeric_model_flags.end()) {
      flag->set(profile, value);
    } else if (name == "--stalls") {
      profile.host.stalls = true;
    } else if (name == "--profile") {
      profile = entry_named(nic::profile_names, value);
    } else if (name == "--variant") {
      profile.variant = entry_named(nic::variant_names, value);
    } else {
      throw std::runtime_error("the model has no flag " + name);
    }
  }
  return profile;
}

nlohmann::ordered_json model_json(const Profile& profile) {
  nlohmann::ordered_json model;
  for (const ModelFlag& flag : model_flags()) model[flag.json_key] = flag.value_in(profile);
  model["links"] = profile.links();
  model["stalls"] = profile.host.stalls;
  model["variant"] = variant_name(profile.variant);
  return model;
}

}  // namespace perf_shim::cli
