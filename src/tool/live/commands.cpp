#include "tool/commands.hpp"

#include <unistd.h>

#include <iostream>
#include <memory>

#include "actions.hpp"
#include "perf_shim/base/clock.hpp"
#include "perf_shim/config/configuration.hpp"
#include "perf_shim/config/values.hpp"
#include "perf_shim/host/location.hpp"
#include "perf_shim/log/warning.hpp"
#include "port_watch.hpp"

namespace perf_shim::cli {
namespace {

struct LiveOptions {
  std::string directory;
  std::optional<std::string> interval;
  bool once = false;
  bool json = false;
  std::optional<std::string> output;
  std::optional<std::string> tenant;
  bool host = false;
  std::optional<std::string> weight;
  std::optional<std::string> mode;
  std::optional<std::string> rate_cap;
  bool resets = false;

  // That of a job, which runs despite a wrong setting. So must the switch that turns it off.
  [[nodiscard]] std::string board() const {
    if (!directory.empty()) return directory;
    const Configuration configuration = read_configuration();
    if (!configuration.problems.empty()) warn({configuration.problems.in_one_line()});
    const BoardLocation location = locate_board(configuration.settings.board_directory);
    if (location.is_private)
      warn(
          {"this /dev/shm is private, so the host's jobs are out of sight (see perf-shim doctor)"});
    return location.directory;
  }
};

// Zero for once.
std::int64_t interval_ns_of(const LiveOptions& options, std::int64_t by_default_ns) {
  if (!options.interval) return by_default_ns;
  const auto seconds = parse_number(*options.interval);
  const double interval_ns = seconds ? *seconds * 1_s : parse_ns(*options.interval).value_or(0);
  if (interval_ns < 10_ms || interval_ns > 86'400_s) {
    throw std::runtime_error("--interval: \"" + *options.interval +
                             "\" is not a time from 10ms to a day, such as 2s");
  }
  return static_cast<std::int64_t>(interval_ns);
}

void repeat_every(std::int64_t interval_ns, const std::function<void()>& action) {
  for (;; sleep_for(interval_ns)) {
    action();
    flush_output();
    if (interval_ns == 0) return;
  }
}

void run_top(const LiveOptions& options) {
  const bool is_screen = !options.once && !options.json && isatty(STDOUT_FILENO) == 1;
  PortWatch watch(options.board());
  repeat_every(interval_ns_of(options, is_screen ? 1_s : 0), [&] {
    const Survey host = watch.look();
    if (is_screen) std::cout << "\033[H\033[J";
    options.json ? print_top_json(std::cout, host) : print_top(std::cout, host);
  });
}

void run_metrics(const LiveOptions& options) {
  const std::string board = options.board();
  PortWatch watch(board);
  watch.load();
  repeat_every(interval_ns_of(options, 0), [&] {
    const std::string text = metrics_text(watch.look());
    watch.save();
    clear_dead_records(board);
    if (options.output) return replace_file(*options.output, text);
    std::cout << text;
  });
}

void run_set(const LiveOptions& options) {
  if (options.host == options.tenant.has_value()) {
    throw std::runtime_error("give either a tenant or --host");
  }
  if (!options.weight && !options.mode && !options.rate_cap && !options.resets) {
    throw std::runtime_error("give --weight, --rate-cap, --mode or --reset");
  }
  Change change{.tenant = options.tenant, .resets = options.resets};
  if (options.mode) change.mode = settings_from_flag("mode", *options.mode).mode;
  if (options.weight) change.weight = settings_from_flag("weight", *options.weight).weight;
  if (options.rate_cap)
    change.rate_cap_bytes_per_ns =
        settings_from_flag("rate_cap", *options.rate_cap).rate_cap_bytes_per_ns;
  if (options.host && (change.weight || options.rate_cap || change.mode == Mode::always)) {
    throw std::runtime_error("--host takes --mode off, observe or auto, or --reset");
  }
  // Back on means that each job has its own mode again.
  if (options.host && change.mode == Mode::automatic) change = {.resets = true};
  make_change(std::cout, options.board(), change);
}

}  // namespace

void mark_tenant_of_set(std::vector<std::string>& words) {
  if (words.empty() || words[0] != "set") return;
  const std::array with_value{"--dir", "--tenant", "--weight", "--rate-cap", "--mode"};
  for (auto word = words.begin() + 1; word < words.end(); ++word) {
    const bool is_last = word + 1 == words.end();
    if (*word == "--" && !is_last) {
      word = words.erase(word);
      *word = "--tenant=" + *word;
    } else if (std::ranges::count(with_value, *word) > 0 && !is_last) {
      ++word;
    } else if (word->starts_with('-') && !word->starts_with("--") && *word != "-h") {
      *word = "--tenant=" + *word;
    }
  }
}

void add_live_commands(CLI::App& app) {
  const auto options = std::make_shared<LiveOptions>();
  const auto add = [&](const char* name, const char* purpose, void (*run)(const LiveOptions&)) {
    CLI::App* command = app.add_subcommand(name, purpose);
    command->add_option("--dir", options->directory, "The host board")->type_name("DIR");
    return command->callback([options, run] { run(*options); });
  };

  CLI::App* top = add("top", "Show the tenants that are sending, port by port", run_top);
  CLI::Option* once = top->add_flag("--once", options->once, "Print once, even to a terminal");
  top->add_flag("--json", options->json, "Print a line of JSON");
  top->add_option("--interval", options->interval, "Print again after this long, such as 2s")
      ->type_name("TIME")
      ->excludes(once);

  CLI::App* metrics = add("metrics", "Print the tenants' figures for Prometheus", run_metrics);
  metrics->add_option("--output", options->output, "Replace this file atomically instead")
      ->type_name("FILE");
  metrics->add_option("--interval", options->interval, "Write again after this long, such as 15s")
      ->type_name("TIME");

  CLI::App* set = add("set", "Change a running tenant, or switch the host off and on", run_set);
  set->add_option("tenant,--tenant", options->tenant, "Its name or ID, as top shows it")
      ->type_name("TENANT");
  set->add_flag("--host", options->host, "All tenants, present and future (root only)");
  set->add_option("--weight", options->weight, "A number from 0.001 to 1000")->type_name("NUMBER");
  set->add_option("--rate-cap", options->rate_cap, "Such as 10Gbit, or none")->type_name("RATE");
  set->add_option("--mode", options->mode, "auto, always, observe or off")->type_name("MODE");
  set->add_flag("--reset", options->resets, "Go back to the job's own settings");
}

}  // namespace perf_shim::cli
