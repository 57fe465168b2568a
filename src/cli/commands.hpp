// Each subcommand adds itself to the command line. Its action throws on failure.
#pragma once

#include <CLI/CLI.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace perf_shim::cli {

// `command` is what followed "--".
void add_run(CLI::App& app, const std::vector<std::string>& command);
void add_emulate(CLI::App& app, const std::vector<std::string>& command, int& exit_status);
void add_ab(CLI::App& app, const std::vector<std::string>& command, int& exit_status);
void add_config(CLI::App& app, int& exit_status);
void add_log(CLI::App& app);
void add_doctor(CLI::App& app, int& exit_status);

void add_live_commands(CLI::App& app);  // top, metrics and set

inline void require_command(const std::vector<std::string>& command) {
  if (command.empty()) throw std::runtime_error("give the command to run after \"--\"");
}

}  // namespace perf_shim::cli
