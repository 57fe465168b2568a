// The user's own commands, with the shim off and on.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <ostream>
#include <string>
#include <vector>

namespace perf_shim::cli {

using Words = std::vector<std::string>;

struct CommandRun {
  double wall_seconds = 0;
  double cpu_seconds = 0;  // with the children that it waited for
  int exit_status = 0;     // as a shell gives it
  std::string file_stem;   // of its output and its logs
  // From the logs of its processes.
  std::uint64_t requests = 0;
  std::uint64_t split_requests = 0;
  std::string backend;
  std::string passthrough_reason;  // why the shim left some QP alone

  [[nodiscard]] bool attached() const { return requests > 0; }
};

struct CommandRecord {
  Words words;
  std::vector<CommandRun> off;
  std::vector<CommandRun> on;
};

struct CommandAgenda {
  std::vector<Words> commands;  // they run at the same time
  int repeats = 3;
  std::string directory;   // empty: a new one here
  Words shim_environment;  // NAME=value, for the runs with the shim
};

struct CommandComparison {
  std::filesystem::path directory;
  std::vector<CommandRecord> commands;
};

// At each ":::". Throws if a command is empty.
std::vector<Words> split_commands(const Words& words);

CommandComparison compare_commands(const CommandAgenda& agenda, std::ostream& progress);

bool all_succeeded(const CommandComparison& comparison);
void print_commands(std::ostream& out, const CommandComparison& comparison);
nlohmann::ordered_json commands_json(const CommandComparison& comparison);

}  // namespace perf_shim::cli
