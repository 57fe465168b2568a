// What `perf-shim log` does.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

namespace perf_shim::cli {

struct LogRequest {
  std::vector<std::string> paths;

  // An empty one lets everything through.
  std::vector<std::string> tenants;
  std::vector<std::string> hosts;
  std::vector<std::int64_t> pids;
  std::vector<std::string> devices;
  std::vector<std::string> events;
  std::string since;
  std::string until;

  bool follows = false;
  bool prints_json = false;
  bool summarises = false;
  bool traces = false;
};

// Throws.
void show_logs(const LogRequest& request, std::ostream& out, std::ostream& notes);

}  // namespace perf_shim::cli
