// The flags of `perf-shim ab` that change the modelled host and NIC.
#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "emulator/profile.hpp"

namespace perf_shim::cli {

// One that takes a number.
struct ModelFlag {
  const char* name;
  const char* json_key;
  const char* help;
  double& (*field)(nic::Profile&);
  bool is_time;
  double least;
  double most;

  // Throws, naming the flag and what it accepts.
  void set(nic::Profile& profile, const std::string& text) const;
  [[nodiscard]] double value_in(nic::Profile profile) const { return field(profile); }
  [[nodiscard]] std::string text_of(double value) const;
};

std::span<const ModelFlag> model_flags();

std::string_view variant_name(nic::Variant variant);

// The flags that differ from the defaults, as they would be typed. Not --profile.
std::string changed_model_flags(const nic::Profile& profile);

// The reverse, with any --profile first. Throws.
nic::Profile profile_from_flags(const std::string& flags);

nlohmann::ordered_json model_json(const nic::Profile& profile);

}  // namespace perf_shim::cli
