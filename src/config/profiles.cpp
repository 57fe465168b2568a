#include "perf_shim/config/profiles.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>

#include "perf_shim/config/environment.hpp"
#include "perf_shim/config/values.hpp"

namespace perf_shim {
namespace {

// A shell that has the library preloaded hands our additions down, even to other hosts. This lists
// them, so that they do not pass for the user's choice there.
constexpr std::string_view additions_variable = "_PERF_SHIM_ADDED";

struct Wish {
  std::string variable;
  std::string value;
  std::string_view why;
  std::vector<std::string> files;  // of NAME=value lines, which its library reads too
};

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string ucx_transports() {
  // UCX warns of each transport that the host lacks.
  std::string transports = "rc_v,sm,self";
  if (exists("/dev/nvidiactl")) transports += ",cuda_copy,cuda_ipc";
  if (exists("/dev/kfd")) transports += ",rocm_copy,rocm_ipc";
  return transports;
}

// The last to be read, which wins, comes first.
std::vector<std::string> ucx_files(const Environment& environment) {
  std::vector<std::string> files{"ucx.conf"};
  for (const std::string_view name : {"UCX_CONFIG_DIR", "HOME"}) {
    files.push_back(std::string(environment.value_of(name)) + "/ucx.conf");
  }
  // A UCX outside the system's directories has a file beside its libraries.
  std::string search_path(environment.value_of("LD_LIBRARY_PATH"));
  std::ranges::replace(search_path, ':', ',');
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
    wishes.push_back(
        {"UCX_TLS", ucx_transports(), "of its transports, only rc_v is isolated", files});
    wishes.push_back(
        {"UCX_RNDV_SCHEME", "put_zcopy", "only put_zcopy lets the sender pace its bulk", files});
  }
  if (settings.profiles.libfabric) {
    wishes.push_back(
        {"FI_OFI_RXM_USE_RNDV_WRITE", "1", "all ranks must agree on it", {"/etc/libfabric.conf"}});
  }
  return wishes;
}

std::string value_in_file(const std::string& file, const std::string& variable) try {
  if (!exists(file)) return {};  // most do not, and an exception is slow
  Problems ignored;
  for (const IniSection& section :
       parse_ini(read_small_file(file, Pipes::refused), file, ignored)) {
    const auto entry = std::ranges::find(section.entries, normal_key(variable), &IniEntry::key);
    if (entry != section.entries.end()) return entry->value;
  }
  return {};
} catch (const std::runtime_error&) {
  return {};
}

std::string chosen_value(const Wish& wish, const Environment& environment) {
  std::string value(environment.value_of(wish.variable));
  for (const std::string& file : wish.files) {
    if (value.empty()) value = value_in_file(file, wish.variable);
  }
  return value;
}

// A value that has changed since is the user's.
void take_back_additions(Environment& environment) {
  std::string_view additions = environment.value_of(additions_variable);
  while (!additions.empty()) {
    const std::string_view entry = additions.substr(0, additions.find(';'));
    environment.remove_entry(entry);
    additions.remove_prefix(std::min(entry.size() + 1, additions.size()));
  }
  environment.unset(additions_variable);
}

}  // namespace

std::vector<std::string> apply_profiles(const Settings& settings) {
  Environment environment;
  take_back_additions(environment);
  std::vector<std::string> notes;
  std::string additions;
  for (const Wish& wish : wishes_of(settings, environment)) {
    const std::string chosen = chosen_value(wish, environment);
    if (chosen.empty()) {
      environment.set(wish.variable, wish.value);
      additions += ';' + wish.variable + '=' + wish.value;
    } else if (chosen != wish.value) {
      notes.push_back(wish.variable + " stays " + cited(chosen) + "; " + std::string(wish.why));
    }
  }
  if (!additions.empty()) environment.set(additions_variable, additions.substr(1));
  environment.install();
  return notes;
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
