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

// The setting under which NCCL's receiver reads byte_len, or nothing.
std::string nccl_objection() {
  std::string own_file = variable_value("NCCL_CONF_FILE");
  if (const passwd* user = getpwuid(getuid()); own_file.empty() && user != nullptr) {
    own_file = std::string(user->pw_dir) + "/.nccl.conf";
  }
  const std::vector<std::string> files{own_file, variable_value("HOME") + "/.nccl.conf",
                                       "/etc/nccl.conf"};
  for (const char* name : {"NCCL_IB_RECEIVER_SIDE_MATCHING_SCHEME", "NCCL_IB_OOO_RQ",
                           "NCCL_IB_RESILIENCY_PORT_FAILOVER"}) {
    const std::string value = library_setting(name, files);
    if (!value.empty() && parse_number(value) != 0) return name + (" is " + cited(value));
  }
  // libfabric hands byte_len on as the length of the message.
  for (const char* name : {"NCCL_NET", "NCCL_NET_PLUGIN"}) {
    const std::string value = library_setting(name, files);
    for (const char* mark : {"ofi", "libfabric"}) {
      if (lower_case(value).find(mark) != std::string::npos) return name + (" is " + cited(value));
    }
  }
  return {};
}

void apply_nccl(Configuration& configuration, std::ostream& notes) {
  const Option* split = find_option("split_imm");
  Origin& origin = configuration.origins.at(split);
  const std::string objection = nccl_objection();
  const bool is_set = origin.layer != Origin::Layer::defaults;
  if (configuration.settings.split_immediate) {
    if (objection.empty()) return;
    notes << "perf-shim: " << objection << ", so NCCL reads byte_len, which "
          << printable(origin.source) << " makes wrong by splitting WRITE_WITH_IMM\n";
  } else if (origin.layer == Origin::Layer::user) {
    return;
  } else if (is_set || configuration.locks.contains(split)) {
    notes << "perf-shim: WRITE_WITH_IMM stays whole: the administrator's file decides split_imm\n";
  } else if (!objection.empty()) {
    notes << "perf-shim: WRITE_WITH_IMM stays whole: " << objection << ", so NCCL reads byte_len\n";
  } else {
    checked(setenv(std::string(split->variable).c_str(), "1", 1), "setenv");
    configuration.settings.split_immediate = true;
    origin = {Origin::Layer::user, "--profile nccl"};
  }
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

void apply_profile(const std::string& name, Configuration& configuration, std::ostream& notes) {
  if (lower_case(name) == "nccl") return apply_nccl(configuration, notes);
  if (lower_case(name) == "ucx") return apply_ucx(notes);
  throw std::runtime_error(refusal("--profile", name, "nccl or ucx"));
}

}  // namespace perf_shim::cli
