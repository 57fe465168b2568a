#include "profiles.hpp"

#include <pwd.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/config/values.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::cli {
namespace {

std::string variable_value(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// NCCL and UCX take their variables from files of NAME=value lines too.
std::string library_setting(const char* name, const std::vector<std::string>& files) {
  if (std::string value = variable_value(name); !value.empty()) return value;
  for (const std::string& file : files) {
    try {
      Problems ignored;
      for (const IniSection& section :
           parse_ini(read_small_file(file, Pipes::refused), file, ignored)) {
        const auto entry = std::ranges::find(section.entries, normal_key(name), &IniEntry::key);
        if (entry != section.entries.end()) return entry->value;
      }
    } catch (const std::runtime_error&) {
      continue;  // most of them do not exist
    }
  }
  return {};
}

void apply_ucx(std::ostream& notes) {
  const std::string chosen =
      library_setting("UCX_TLS", {"ucx.conf", variable_value("UCX_CONFIG_DIR") + "/ucx.conf",
                                  variable_value("HOME") + "/ucx.conf", "/etc/ucx/ucx.conf"});
  if (!chosen.empty()) {
    notes << "perf-shim: UCX_TLS stays " << cited(chosen)
          << "; of its transports, only rc_v is isolated\n";
    return;
  }
  // UCX warns of each transport that the host lacks.
  std::string transports = "rc_v,sm,self";
  if (access("/dev/nvidiactl", F_OK) == 0) transports += ",cuda_copy,cuda_ipc";
  if (access("/dev/kfd", F_OK) == 0) transports += ",rocm_copy,rocm_ipc";
  checked(setenv("UCX_TLS", transports.c_str(), 1), "setenv");
}

}  // namespace

void apply_profile(const std::string& name, Configuration& /*configuration*/, std::ostream& notes) {
  if (lower_case(name) == "nccl") return;  // split_imm = auto needs no help
  if (lower_case(name) == "ucx") return apply_ucx(notes);
  throw std::runtime_error(refusal("--profile", name, "nccl or ucx"));
}

}  // namespace perf_shim::cli
