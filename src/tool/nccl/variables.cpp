#include "variables.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string_view>

namespace perf_shim::nccl {

Variables::Variables(const std::string& host_file) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view line = *entry;
    if (const std::size_t equals = line.find('='); equals != std::string_view::npos) {
      entries_.try_emplace(std::string(line.substr(0, equals)),
                           Entry{std::string(line.substr(equals + 1)), "the environment"});
    }
  }
  if (const std::string own_file = text("NCCL_CONF_FILE"); !own_file.empty()) {
    read_file(own_file);
  } else if (has("HOME")) {
    read_file(text("HOME") + "/.nccl.conf");
  }
  read_file(host_file);
}

// No more lenient than NCCL, for which "NAME = 1" sets a variable with a space in its name.
void Variables::read_file(const std::string& path) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.ends_with('\r')) line.pop_back();
    const std::size_t equals = line.find('=');
    if (line.starts_with('#') || equals == std::string::npos) continue;
    entries_.try_emplace(line.substr(0, equals), Entry{line.substr(equals + 1), path});
  }
}

void Variables::copy_to_environment() const {
  for (const auto& [name, entry] : entries_) setenv(name.c_str(), entry.value.c_str(), 0);
}

std::string Variables::text(const std::string& name) const {
  return has(name) ? entries_.at(name).value : "";
}

long Variables::number(const std::string& name, long by_default) const {
  const std::string value = text(name);
  return value.empty() ? by_default : std::strtol(value.c_str(), nullptr, 0);
}

std::string Variables::cite(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  return name + '=' + entry.value + " in " + entry.place;
}

bool Variables::sends_immediate_apart() const {
  constexpr long by_link_layer = -2;
  const long adaptive_routing = number("NCCL_IB_ADAPTIVE_ROUTING");
  return adaptive_routing != 0 && adaptive_routing != by_link_layer &&
         number("NCCL_IB_OOO_RQ") == 0;
}

}  // namespace perf_shim::nccl
