// Each subcommand adds itself to the command line. Its action throws on failure.
#pragma once

#include <CLI/CLI.hpp>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "perf_shim/config/settings.hpp"
#include "perf_shim/config/values.hpp"

namespace perf_shim::cli {

// `command` is what followed "--".
void add_run(CLI::App& app, const std::vector<std::string>& command);
void add_emulate(CLI::App& app, const std::vector<std::string>& command, int& exit_status);
void add_ab(CLI::App& app, const std::vector<std::string>& command, int& exit_status);
void add_config(CLI::App& app, int& exit_status);
void add_log(CLI::App& app);
void add_doctor(CLI::App& app, int& exit_status);

void add_live_commands(CLI::App& app);  // top, metrics and set
// Rewrites the arguments of set, so that a name may begin with "-".
void mark_tenant_of_set(std::vector<std::string>& words);

// The defaults, but for the one setting that a flag gives.
inline Settings settings_from_flag(std::string_view key, const std::string& text) {
  const Option& option = *find_option(key);
  Settings settings;
  if (!option.parse(text, settings))
    throw std::runtime_error(refusal(option.flag(), text, option.accepted));
  return settings;
}

inline void flush_output() {
  if (!std::cout.flush()) throw std::runtime_error("cannot write to stdout");
}

inline void require_command(const std::vector<std::string>& command) {
  if (command.empty()) throw std::runtime_error("give the command to run after \"--\"");
}

}  // namespace perf_shim::cli
