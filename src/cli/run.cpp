#include <array>
#include <cstdlib>

#include "commands.hpp"
#include "launch.hpp"
#include "perf_shim/base/posix.hpp"
#include "perf_shim/config/settings.hpp"

namespace perf_shim::cli {

void add_run(CLI::App& app, const std::vector<std::string>& command) {
  CLI::App* run = app.add_subcommand("run", "Run a command with the shim preloaded");
  run->footer("The command follows \"--\": perf-shim run --log stderr -- ./job");
  for (const Option& option : options()) {
    const auto export_value = [&option](const std::string& value) {
      const std::string entry = std::string(option.variable) + '=' + value;
      std::vector<std::string> problems;
      read_settings(std::array<std::string_view, 1>{entry}, problems);
      if (!problems.empty())
        throw std::runtime_error(std::string(option.flag) + ": " + problems[0]);
      checked(setenv(std::string(option.variable).c_str(), value.c_str(), 1), "setenv");
    };
    run->add_option_function<std::string>(
           std::string(option.flag), export_value,
           std::string(option.meaning) + ": " + std::string(option.accepted))
        ->type_name("VALUE");
  }
  run->callback([&command] {
    require_command(command);
    preload(Library::shim);
    execute(command);
  });
}

}  // namespace perf_shim::cli
