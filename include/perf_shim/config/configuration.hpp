// Puts the settings together: defaults, the administrator's file, the user's file, the environment.
#pragma once

#include <unistd.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "perf_shim/config/ini.hpp"
#include "perf_shim/config/settings.hpp"
#include "perf_shim/config/values.hpp"

namespace perf_shim {

// This process's "NAME=value" entries; none if it runs with more privilege than its caller.
std::vector<std::string_view> process_environment();
std::string_view value_in(std::span<const std::string_view> environment, std::string_view name);

// The defaults are what a job gets. Nothing that it inherits can change the file or the user.
struct Sources {
  std::vector<std::string_view> environment = process_environment();
  std::vector<const Option*> flags;  // whose variables were set from the command line
  std::string administrator_file = "/etc/perf-shim.conf";
  uid_t user = getuid();
  std::string (*read_file)(const std::string& path, Pipes pipes) = read_small_file;
};

struct Origin {
  enum class Layer : std::uint8_t { defaults, administrator, user };

  Layer layer = Layer::defaults;
  std::string source = "default";  // or "FILE:LINE", a variable or a flag
};

struct SettingLock {
  std::string place;
  const Option* on_behalf_of = nullptr;  // the locked option that this one could get around
};

using SettingLocks = std::multimap<const Option*, SettingLock>;

struct Configuration {
  Settings settings;
  std::map<const Option*, Origin> origins;  // of every option
  SettingLocks locks;
  Problems problems;  // each was ignored
};

Configuration read_configuration(const Sources& sources = {});

// Gives the job the variables of other libraries that its `profile` asks for.
// Sets only what nobody else has set, and takes back what a profile added in a parent process but
// would not add here. Returns why it held back. The process must have one thread.
std::vector<std::string> apply_profiles(const Settings& settings);

// False if no source names a profile that sets variables, for whichever user. It is much cheaper
// than reading the configuration.
bool may_need_profiles(const Sources& sources);

// For the library's constructor. It runs in every program, so it is silent, and looks no user up
// unless it may need profiles.
void apply_profiles_at_load() noexcept;

}  // namespace perf_shim
