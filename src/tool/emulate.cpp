#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <fstream>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "emulator/server.hpp"
#include "name_table.hpp"
#include "tool/runner/launch.hpp"

namespace perf_shim::cli {
namespace {

struct EmulateOptions {
  std::string variant = "works";
  std::string link_layer = "infiniband";
  std::vector<std::string> features;
  std::string counters_path;
};

constexpr std::array<std::pair<std::string_view, bool nic::Features::*>, 6> feature_names{{
    {"data-in-order", &nic::Features::data_in_order},
    {"ooo-dp", &nic::Features::ooo_dp},
    {"bond", &nic::Features::bond},
    {"slow-link", &nic::Features::slow_link},
    {"four-levels", &nic::Features::four_levels},
    {"movable-paths", &nic::Features::movable_paths},
}};

nlohmann::ordered_json to_json(const nic::Counters& counters) {
  auto paths = nlohmann::ordered_json::array();
  for (const nic::Marking& path : counters.paths) {
    paths.push_back({{"service_level", path.service_level},
                     {"traffic_class", path.traffic_class},
                     {"source_port", path.source_port}});
  }
  return {{"version", 1},
          {"wqes", counters.wqes},
          {"packets", counters.packets},
          {"bytes", counters.bytes},
          {"cqes", counters.cqes},
          {"fences", counters.fences},
          {"waits", counters.waits},
          {"blocking_waits", counters.blocking_waits},
          {"enables", counters.enables},
          {"failed_wqes", counters.failed_wqes},
          {"cq_overruns", counters.cq_overruns},
          {"paths", paths}};
}

// Runs the NIC for as long as the command lives, and returns the command's status as a shell would.
int serve(nic::Server& server, const std::vector<std::string>& command) {
  sigset_t handled;
  sigset_t original;
  sigemptyset(&handled);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT}) sigaddset(&handled, number);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &handled, &original);
  const Descriptor signals(checked(signalfd(-1, &handled, SFD_CLOEXEC), "signalfd"));

  const pid_t child = checked(fork(), "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // without its NIC it would poll for ever
    sigprocmask(SIG_SETMASK, &original, nullptr);
    execute(command);
  }
  // We hold descriptors for every context and channel of every process.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }

  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    server.run_until_readable(signals.get());
    signalfd_siginfo signal{};
    checked(static_cast<int>(read(signals.get(), &signal, sizeof signal)), "read");
    // The terminal has signalled the command itself.
    if (signal.ssi_signo != SIGCHLD && signal.ssi_code != SI_KERNEL) {
      kill(child, static_cast<int>(signal.ssi_signo));
    }
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int emulate(const EmulateOptions& options, const std::vector<std::string>& command) {
  require_command(command);
  const std::string cannot_write = "cannot write " + options.counters_path;
  const bool wants_counters = !options.counters_path.empty();
  if (wants_counters && !std::ofstream(options.counters_path, std::ios::app)) {
    checked(-1, cannot_write.c_str());
  }
  nic::Features features;
  for (const std::string& name : options.features)
    features.*value_named(feature_names, name) = true;
  nic::Engine engine(value_named(nic::variant_names, options.variant));
  nic::Server server(engine, value_named(nic::link_layer_names, options.link_layer), features,
                     features.slow_link ? nic::Wire{.gbps = 2.5} : nic::Wire{});
  preload(Library::emulated_nic);
  checked(setenv("SYSFS_PATH", server.root().c_str(), 1), "setenv");
  const int status = serve(server, command);

  if (engine.counters().cq_overruns > 0) std::cerr << "perf-shim: a CQ was overrun\n";
  if (wants_counters &&
      !(std::ofstream(options.counters_path) << to_json(engine.counters()) << std::endl)) {
    checked(-1, cannot_write.c_str());
  }
  return status;
}

}  // namespace

void add_emulate(CLI::App& app, const std::vector<std::string>& command, int& exit_status) {
  auto options = std::make_shared<EmulateOptions>();
  CLI::App* subcommand = app.add_subcommand("emulate", "Run a command on the emulated NIC");
  subcommand->footer("The command follows \"--\": perf-shim emulate -- ibv_devinfo");
  subcommand->add_option("--variant", options->variant, "How the NIC treats WAIT and ENABLE")
      ->check(is_name_in(nic::variant_names));
  subcommand->add_option("--link-layer", options->link_layer, "What its port is (infiniband)")
      ->check(is_name_in(nic::link_layer_names));
  subcommand->add_option("--feature", options->features, "What else it offers; may be repeated")
      ->allow_extra_args(false)
      ->check(is_name_in(feature_names));
  subcommand->add_option("--counters", options->counters_path, "Write the NIC's counters as JSON")
      ->type_name("FILE");
  subcommand->callback(
      [options, &command, &exit_status] { exit_status = emulate(*options, command); });
}

}  // namespace perf_shim::cli
