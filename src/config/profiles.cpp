#include <sys/auxv.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>

#include "perf_shim/config/configuration.hpp"
#include "perf_shim/config/file.hpp"

namespace perf_shim {
namespace {

// A shell that has the library preloaded hands our additions down, even to other hosts. This lists
// them, so that they do not pass for the user's choice there.
constexpr const char* additions_variable = "_PERF_SHIM_ADDED";

// We change a copy of the process's list. Before main(), setenv and unsetenv will not do: bash
// defines its own, which do not work yet, and unsetenv leaves a hole in the list through which some
// runtimes find the auxiliary vector.
using Environment = std::vector<std::string_view>;  // each entry ends in a zero

void unset(Environment& environment, std::string_view name) {
  std::erase_if(environment, [&](std::string_view entry) { return take_item(entry, '=') == name; });
}

// Nothing that these two allocate is ever freed.
void set(Environment& environment, const std::string& name, const std::string& value) {
  unset(environment, name);
  const std::string entry = name + '=' + value;
  char* kept = new char[entry.size() + 1]{};
  environment.emplace_back(kept, entry.copy(kept, entry.size()));
}

void install(const Environment& environment) {
  char** list = new char* [environment.size() + 1] {};
  std::ranges::transform(environment, list,
                         [](auto entry) { return const_cast<char*>(entry.data()); });
  environ = list;
}

struct Wish {
  std::string variable;
  std::string value;
  std::string_view why;
  std::vector<std::string> files;  // of NAME=value lines, which its library reads too
};

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string ucx_transports(const Settings& settings) {
  // UCX warns of each transport that the host lacks.
  std::string transports = settings.schedules_ucx ? "rc,sm,self" : "rc_v,sm,self";
  if (exists("/dev/nvidiactl")) transports += ",cuda_copy,cuda_ipc";
  if (exists("/dev/kfd")) transports += ",rocm_copy,rocm_ipc";
  return transports;
}

// The last to be read, which wins, comes first.
std::vector<std::string> ucx_files(const Environment& environment) {
  std::vector<std::string> files{"ucx.conf"};
  for (const std::string_view name : {"UCX_CONFIG_DIR", "HOME"}) {
    files.push_back(std::string(value_in(environment, name)) + "/ucx.conf");
  }
  // A UCX outside the system's directories has a file beside its libraries.
  const std::string search_path = replaced(value_in(environment, "LD_LIBRARY_PATH"), ":", ",");
  for (const std::string& directory : split_list(search_path)) {
    files.push_back(directory + "/../etc/ucx/ucx.conf");
    files.push_back(directory + "/../etc/ucx.conf");
  }
  files.emplace_back("/etc/ucx/ucx.conf");
  return files;
}

std::vector<Wish> wishes_of(const Settings& settings, const Environment& environment) {
  std::vector<Wish> wishes;
  if (settings.mode == Mode::off) return wishes;
  if (settings.profiles.ucx) {
    const std::vector<std::string> files = ucx_files(environment);
    wishes.push_back({"UCX_TLS", ucx_transports(settings),
                      settings.schedules_ucx ? "of its RDMA transports, only rc is isolated"
                                             : "with ucx = no, only rc_v is isolated",
                      files});
    wishes.push_back(
        {"UCX_RNDV_SCHEME", "put_zcopy", "only put_zcopy lets the sender pace its bulk", files});
  }
  if (settings.profiles.libfabric) {
    wishes.push_back(
        {"FI_OFI_RXM_USE_RNDV_WRITE", "1", "all ranks must agree on it", {"/etc/libfabric.conf"}});
  }
  return wishes;
}

std::string text_if_readable(const std::string& path) try {
  // Most do not exist, and an exception is slow.
  return !path.empty() && exists(path) ? read_small_file(path, Pipes::refused) : "";
} catch (const std::runtime_error&) {
  return {};
}

std::string value_in_file(const std::string& file, const std::string& variable) {
  Problems ignored;
  for (const IniSection& section : parse_ini(text_if_readable(file), file, ignored)) {
    const auto entry = std::ranges::find(section.entries, normal_key(variable), &IniEntry::key);
    if (entry != section.entries.end()) return entry->value;
  }
  return {};
}

std::string chosen_value(const Wish& wish, const Environment& environment) {
  std::string value(value_in(environment, wish.variable));
  for (const std::string& file : wish.files) {
    if (value.empty()) value = value_in_file(file, wish.variable);
  }
  return value;
}

bool names_active_profile(std::string_view value) {
  Settings trial;
  return find_option("profile")->parse(value, trial) && trial.profiles.set_variables();
}

bool file_names_active_profile(const std::string& path, Author author) {
  const std::string text = text_if_readable(path);
  if (lower_case(text).find("profile") == std::string::npos) return false;
  Problems ignored;
  return std::ranges::any_of(parse_config(text, path, author, ignored), [](const auto& section) {
    const auto line = std::ranges::find(section.values, find_option("profile"), &Mention::option);
    return line != section.values.end() && names_active_profile(line->value);
  });
}

}  // namespace

std::vector<std::string> apply_profiles(const Settings& settings) {
  if (getauxval(AT_SECURE) != 0) return {};
  const Environment original = process_environment();
  Environment environment = original;
  // What a parent added is taken back. A value that has changed since is the user's.
  for (auto added = value_in(original, additions_variable); !added.empty();) {
    std::erase(environment, take_item(added, ';'));
  }
  unset(environment, additions_variable);

  std::vector<std::string> notes;
  std::string additions;
  for (const Wish& wish : wishes_of(settings, environment)) {
    const std::string chosen = chosen_value(wish, environment);
    if (chosen.empty()) {
      set(environment, wish.variable, wish.value);
      additions += ';' + wish.variable + '=' + wish.value;
    } else if (chosen != wish.value) {
      notes.push_back(wish.variable + " stays " + cited(chosen) + "; " + std::string(wish.why));
    }
  }
  if (!additions.empty()) set(environment, additions_variable, additions.substr(1));
  if (environment != original) install(environment);
  return notes;
}

bool may_need_profiles(const Sources& sources) {
  const std::string own_file(without_quotes(value_in(sources.environment, "PERF_SHIM_CONFIG")));
  return names_active_profile(value_in(sources.environment, "PERF_SHIM_PROFILE")) ||
         file_names_active_profile(own_file, Author::user) ||
         file_names_active_profile(sources.administrator_file, Author::administrator);
}

void apply_profiles_at_load() noexcept {
  if (getauxval(AT_SECURE) != 0) return;
  const int original_errno = errno;
  try {
    const Sources sources;
    apply_profiles(may_need_profiles(sources) ? read_configuration(sources).settings : Settings{});
  } catch (const std::exception&) {
    // Out of memory: the job runs with the environment that it came with.
  }
  errno = original_errno;
}

}  // namespace perf_shim
