// The placeholders in a log's path: %p for the PID, %h for the host, %t for the tenant, %% for %.
#pragma once

#include <string>
#include <string_view>

namespace perf_shim {

std::string host_name();

struct Placeholders {
  std::string pid;
  std::string host;
  std::string tenant;
};

// This process's. Whatever the names hold, each stays within one component of the path.
Placeholders own_placeholders(std::string_view tenant);

std::string expanded(std::string_view pattern, const Placeholders& values);

// One that means the same file after the job has changed its directory. Also takes "none" and
// "stderr".
std::string absolute_pattern(std::string_view pattern);

}  // namespace perf_shim
