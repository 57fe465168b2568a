#include <algorithm>
#include <iostream>
#include <span>

#include "commands.hpp"
#include "launch.hpp"
#include "perf_shim/log/warning.hpp"

int main(int argc, char** argv) try {
  namespace cli = perf_shim::cli;

  // The user's command is kept from the parser, which would take words such as "[a,b]" apart.
  const std::span words(argv, static_cast<std::size_t>(argc));
  const auto divider = std::ranges::find(words, std::string_view("--"));
  const std::vector<std::string> command(divider + (divider != words.end() ? 1 : 0), words.end());

  if (divider != words.end()) cli::require_command(command);

  CLI::App app("Performance isolation for jobs that share an RDMA NIC", "perf-shim");
  app.set_version_flag("--version", "perf-shim " PERF_SHIM_RELEASE);
  app.require_subcommand(1);
  int exit_status = 0;
  cli::add_run(app, command);
  cli::add_emulate(app, command, exit_status);
  cli::add_ab(app, command, exit_status);
  cli::add_live_commands(app);
  try {
    app.parse(static_cast<int>(divider - words.begin()), argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ExtrasError& error) {
    throw std::runtime_error(std::string(error.what()) + " (a command must follow \"--\")");
  } catch (const CLI::ParseError& error) {
    throw std::runtime_error(std::string(error.what()) + " (see --help)");
  }
  return exit_status;
} catch (const std::exception& error) {
  std::cerr << "perf-shim: " << perf_shim::printable(error.what()) << '\n';
  return perf_shim::cli::own_failure_status;
}
