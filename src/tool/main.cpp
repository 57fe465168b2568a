#include <algorithm>
#include <iostream>

#include "commands.hpp"
#include "perf_shim/config/values.hpp"
#include "perf_shim/log/warning.hpp"
#include "tool/runner/launch.hpp"

namespace {

// Names the first word that was not understood, if there is one.
std::string explain(const CLI::ParseError& error, const CLI::App& app) {
  const std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
  if (unknown.empty()) return std::string(error.what()) + " (see --help)";
  const std::string word = unknown[0].substr(0, unknown[0].find('='));
  std::vector<std::string> known;
  if (app.get_subcommands().empty() && !word.starts_with('-')) {
    for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
    return perf_shim::refusal("the command", word, perf_shim::listed(known));
  }
  const CLI::App& command = app.get_subcommands().empty() ? app : *app.get_subcommands()[0];
  if (!word.starts_with('-')) {
    const bool runs_jobs = command.get_footer().find(" -- ") != std::string::npos;
    return perf_shim::cited(word) + " was not expected" +
           (runs_jobs ? " (a command must follow \"--\")" : " (see --help)");
  }
  for (const CLI::Option* option : command.get_options()) known.push_back(option->get_name());
  const std::string hint = perf_shim::suggestion(word, known);
  return perf_shim::cited(word) + " is not an option of " + command.get_name() +
         (hint.empty() ? " (see --help)" : hint);
}

}  // namespace

int main(int argc, char** argv) try {
  namespace cli = perf_shim::cli;

  // The user's command is kept from the parser, which would take words such as "[a,b]" apart.
  std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  cli::mark_tenant_of_set(words);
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
  cli::add_config(app, exit_status);
  cli::add_doctor(app, exit_status);
  cli::add_log(app);
  cli::add_live_commands(app);
  try {
    app.parse(std::vector(std::make_reverse_iterator(divider), words.rend()));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw std::runtime_error(explain(error, app));
  }
  return exit_status;
} catch (const std::exception& error) {
  std::cerr << "perf-shim: " << perf_shim::printable(error.what()) << '\n';
  return perf_shim::cli::own_failure_status;
}
