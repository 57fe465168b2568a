// What would keep the shim from isolating an NCCL job that is started from here, on RoCE.
#pragma once

#include <optional>
#include <string>

#include "perf_shim/config/configuration.hpp"
#include "variables.hpp"

namespace perf_shim::nccl {

struct Obstacle {
  std::string reason;
  std::string fix;
  bool corrupts = false;  // its messages would be split, and its receiver told wrong sizes
};

// To splitting the messages of NCCL's own transport.
std::optional<Obstacle> obstacle_in_settings(const Configuration& configuration,
                                             const Variables& variables);

// A network plugin that NCCL would load in its place. None of the plugin's code is run.
std::optional<Obstacle> obstacle_in_plugins(const Variables& variables);

}  // namespace perf_shim::nccl
