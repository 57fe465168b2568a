// The input is the administrator's file, the user's file and the environment, with a line of "%%"
// between them.
#include <algorithm>
#include <cstdlib>

#include "perf_shim/config/configuration.hpp"
#include "target.hpp"

using namespace perf_shim;

namespace {

std::string_view administrator_text;
std::string_view user_text;

std::string_view take_until(std::string_view& text, std::string_view divider) {
  const std::string_view part = text.substr(0, text.find(divider));
  text.remove_prefix(std::min(part.size() + divider.size(), text.size()));
  return part;
}

Configuration read_with(const std::vector<std::string_view>& environment) {
  return read_configuration({.environment = environment,
                             .administrator_file = "administrator",
                             .user = 0,
                             .read_file = [](const std::string& path, Pipes /*pipes*/) {
                               return std::string(path == "administrator" ? administrator_text
                                                                          : user_text);
                             }});
}

void check_values(const Settings& settings) {
  require(settings.weight >= min_weight && settings.weight <= max_weight);
  require(settings.chunk_bytes == 0 ||
          (settings.chunk_bytes >= 256 && settings.chunk_bytes <= 1_GiB));
  require(settings.rate_cap_bytes_per_ns >= 0 && settings.rate_cap_bytes_per_ns <= 1250);
  require(settings.latency_target_ns >= 0 && settings.latency_target_ns <= 1_s);
  require(settings.declared_class != TenantClass::idle);
  for (const auto level : settings.service_levels) require(level.value_or(0) <= 15);
  for (const Option& option : options()) {
    const std::string shown = option.show(settings);
    if (shown.find_first_of("\"'") != std::string::npos) continue;  // a path loses its quotes
    Settings again;
    require(option.parse(shown, again) && option.show(again) == shown);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string_view input(reinterpret_cast<const char*>(data), size);
  administrator_text = take_until(input, "%%\n");
  user_text = take_until(input, "%%\n");
  std::vector<std::string_view> environment;
  while (!input.empty()) environment.push_back(take_until(input, "\n"));

  const Configuration wished = read_with(environment);
  check_values(wished.settings);

  // A tenant's name may select other sections. Nothing else that a user sets moves a locked value.
  if (wished.origins.at(find_option("tenant")).layer == Origin::Layer::user) return 0;
  std::erase_if(environment, [](auto entry) { return entry.starts_with(variable_prefix); });
  const Configuration plain = read_with(environment);
  for (const auto& [option, lock] : plain.locks) {
    if (option->key() == "profile") {
      require(wished.settings.profiles.include(plain.settings.profiles));
      continue;
    }
    require(lock.on_behalf_of != nullptr ||
            option->show(wished.settings) == option->show(plain.settings));
  }
  return 0;
}
