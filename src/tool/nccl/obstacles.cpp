#include "obstacles.hpp"

#include <dlfcn.h>

#include "perf_shim/config/values.hpp"

namespace perf_shim::nccl {
namespace {

// The variable that makes NCCL's receiver match messages by ID, and so read their length.
std::optional<std::string> switch_to_ids(const Variables& variables) {
  for (const char* name : {"NCCL_IB_OOO_RQ", "NCCL_IB_RESILIENCY_PORT_FAILOVER"}) {
    if (variables.number(name) != 0) return name;
  }
  constexpr long automatic = -2;
  const char* name = "NCCL_IB_RECEIVER_SIDE_MATCHING_SCHEME";
  const long scheme = variables.number(name);
  return scheme != 0 && scheme != automatic ? std::optional(name) : std::nullopt;
}

// With RTLD_NOLOAD the loader searches as ever, and complains only if there is no such library.
bool can_find_library(const std::string& name) {
  dlerror();
  return dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr || dlerror() == nullptr;
}

std::optional<std::string> first_plugin(const Variables& variables) {
  const std::string wanted =
      variables.has("NCCL_NET_PLUGIN") ? variables.text("NCCL_NET_PLUGIN") : "libnccl-net.so";
  if (lower_case(wanted) == "none") return std::nullopt;
  for (const std::string& name : split_list(wanted)) {
    if (lower_case(name) == "static_plugin" || can_find_library(name)) return name;
    if (const std::string file = "libnccl-net-" + name + ".so"; can_find_library(file)) return file;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Obstacle> obstacle_in_settings(const Configuration& configuration,
                                             const Variables& variables) {
  if (variables.sends_immediate_apart()) return std::nullopt;
  const SplitImmediate setting = configuration.settings.split_immediate;
  const std::string& source = configuration.origins.at(find_option("split_imm")).source;
  if (setting == SplitImmediate::no) {
    return Obstacle{"split_imm is no, so its messages stay whole",
                    "set split_imm to auto in " + source};
  }
  const auto name = switch_to_ids(variables);
  if (!name) return std::nullopt;
  const std::string cause = "with " + variables.cite(*name) + ", its receiver reads byte_len";
  const bool is_out_of_order = *name == "NCCL_IB_OOO_RQ";
  if (setting == SplitImmediate::yes && !is_out_of_order) {
    return Obstacle{cause + ", which split_imm = yes makes wrong",
                    "set split_imm to auto in " + source, true};
  }
  return Obstacle{cause + ", so its messages stay whole", "unset " + *name};
}

std::optional<Obstacle> obstacle_in_plugins(const Variables& variables) {
  const std::string network = lower_case(variables.text("NCCL_NET"));
  if (network == "ib" || network == "socket") return std::nullopt;
  const auto plugin = first_plugin(variables);
  if (!plugin) return std::nullopt;
  return Obstacle{"the plugin " + *plugin +
                      " would replace its transport, and a plugin's immediates stay whole",
                  network.empty() ? "set NCCL_NET_PLUGIN=none"
                                  : "set NCCL_NET_PLUGIN=none, and unset NCCL_NET"};
}

}  // namespace perf_shim::nccl
