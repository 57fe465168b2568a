// The verdict of the built-in scenario "nccl".
#pragma once

#include "comparison.hpp"
#include "tool/nccl/obstacles.hpp"

namespace perf_shim::cli {

inline constexpr std::string_view nccl_scenario_name = "nccl";

// Sets `nccl_is_isolated`, and adds a note for each cause of a failure that has none yet. A run
// cannot show that a plugin would replace NCCL's transport, so `plugin` says so.
void judge_nccl(Comparison& comparison, const std::optional<nccl::Obstacle>& plugin);

}  // namespace perf_shim::cli
