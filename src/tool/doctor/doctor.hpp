// What `perf-shim doctor` checks. It leaves the host as it was.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "perf_shim/backend/selector.hpp"
#include "perf_shim/config/configuration.hpp"

namespace perf_shim::cli {

struct Finding {
  // With a warning the shim isolates, but less well than it could.
  enum class Status : std::uint8_t { ok, warning, problem };

  Status status;
  std::string check;
  std::string result;
  std::string fix;  // for all but ok
  std::string reason;
  std::string device;  // empty for the host
};

using Findings = std::vector<Finding>;

// Returns only if the shim is not in LD_PRELOAD, from where it would take part in the self-test.
void restart_without_shim();

Findings examine_host(const Configuration& configuration);
void examine_nccl(const Configuration& configuration, Findings& findings);
void examine_devices(const Settings& settings, Findings& findings);

// As flags of `perf-shim ab`. A device's include the host's.
Finding host_costs();
Finding device_costs(ibv_context* context, const BackendSelector::Verdict& verdict);

bool has_problem(const Findings& findings);
void print_findings(std::ostream& out, const Findings& findings);
void print_findings_json(std::ostream& out, const Findings& findings);

}  // namespace perf_shim::cli
