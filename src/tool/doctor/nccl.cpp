// Whether an NCCL job that is started from here would be isolated.
#include "doctor.hpp"
#include "tool/nccl/obstacles.hpp"

namespace perf_shim::cli {

void examine_nccl(const Configuration& configuration, Findings& findings) {
  const nccl::Variables variables;
  const std::size_t before = findings.size();
  for (const auto& obstacle : {nccl::obstacle_in_settings(configuration, variables),
                               nccl::obstacle_in_plugins(variables)}) {
    if (!obstacle) continue;
    findings.push_back(
        {obstacle->corrupts ? Finding::Status::problem : Finding::Status::warning, "nccl",
         obstacle->corrupts ? "it would get wrong sizes" : "it would not be isolated on RoCE",
         obstacle->fix, obstacle->reason});
  }
  if (findings.size() == before)
    findings.push_back({Finding::Status::ok, "nccl", "its messages would be split"});
}

}  // namespace perf_shim::cli
