#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <memory>

#include "built_in.hpp"
#include "model_flags.hpp"
#include "nccl_check.hpp"
#include "own_commands.hpp"
#include "page.hpp"
#include "perf_shim/base/posix.hpp"
#include "perf_shim/config/configuration.hpp"
#include "perf_shim/config/values.hpp"
#include "perf_shim/log/warning.hpp"
#include "report.hpp"
#include "scenario_file.hpp"
#include "tool/commands.hpp"
#include "tool/name_table.hpp"

namespace perf_shim::cli {
namespace {

struct AbOptions {
  std::string scenario{built_in_scenarios()[0].name};
  std::string device = "emulated";
  std::string peer;
  std::optional<int> gid_index;
  double seconds = 3;
  std::optional<int> repeats;
  std::string listen;
  std::string backend;
  std::string chunk;
  std::string profile = "100";
  std::uint32_t seed = 1;
  std::map<const ModelFlag*, std::optional<std::string>> model;
  bool stalls = false;
  std::string variant = "works";
  bool no_baselines = false;
  bool json = false;
  std::string html_path;
  std::string output_directory;

  [[nodiscard]] bool is_emulated() const { return lower_case(device) == "emulated"; }
};

void refuse(const CLI::App& app, std::initializer_list<const char*> names, const std::string& why) {
  for (const char* name : names) {
    if (app.count(name) > 0) throw std::runtime_error(name + (' ' + why));
  }
}

void refuse_model_flags(const CLI::App& app, const std::string& why) {
  refuse(app, {"--profile", "--seed", "--stalls", "--variant"}, why);
  for (const ModelFlag& flag : model_flags()) refuse(app, {flag.name}, why);
}

void check_combination(const CLI::App& app, const AbOptions& options, bool has_commands) {
  if (has_commands) {
    const std::string why = "does not go with commands after \"--\"";
    refuse(app,
           {"SCENARIO", "--device", "--peer", "--gid-index", "--seconds", "--serve",
            "--no-baselines", "--html"},
           why);
    refuse_model_flags(app, why);
    return;
  }
  refuse(app, {"--output"}, "needs commands after \"--\"");
  if (options.is_emulated()) {
    refuse(app, {"--serve", "--peer", "--gid-index", "--seconds"},
           "needs a real device: give --device NAME");
  } else {
    refuse_model_flags(app, "is for the emulated NIC, not --device " + options.device);
  }
  if (!options.listen.empty()) {
    refuse(app,
           {"SCENARIO", "--peer", "--seconds", "--repeat", "--backend", "--chunk", "--no-baselines",
            "--json", "--html"},
           "does not go with --serve: give it on the sending host");
  }
}

Words shim_environment(const AbOptions& options) {
  Words entries;
  if (!options.backend.empty()) entries.push_back("PERF_SHIM_BACKEND=" + options.backend);
  if (!options.chunk.empty()) entries.push_back("PERF_SHIM_CHUNK=" + options.chunk);
  return entries;
}

std::uint64_t chunk_bytes_of(const AbOptions& options) {
  return options.chunk.empty() ? 0 : settings_from_flag("chunk", options.chunk).chunk_bytes;
}

// The administrator's file holds for these jobs as for any other, which may change the figures.
void note_policy() {
  const Configuration policy = read_configuration({.environment = {}});
  if (!policy.problems.empty()) throw std::runtime_error(policy.problems.in_one_line());
  if (const auto lock = policy.locks.find(find_option("log")); lock != policy.locks.end()) {
    throw std::runtime_error("ab reads the shim's log, but " + lock->second.place + " locks log");
  }
  std::string keys;
  for (const auto& [option, origin] : policy.origins) {
    if (origin.layer == Origin::Layer::administrator || policy.locks.contains(option)) {
      keys += (keys.empty() ? "" : ", ") + option->key();
    }
  }
  if (keys.empty()) return;
  std::cerr << "The administrator sets or locks " << keys
            << " for these runs too (see \"perf-shim config\")\n";
}

// The one setting of the caller's that the runs keep: it decides whether immediates are isolated.
std::string own_split_imm() {
  const Configuration configuration = read_configuration();
  const Option* option = find_option("split_imm");
  return configuration.origins.at(option).layer == Origin::Layer::user
             ? option->show(configuration.settings)
             : "";
}

ab::RealDevice real_device(const AbOptions& options) {
  return {options.device, options.peer, options.gid_index,
          static_cast<std::int64_t>(options.seconds * 1_s)};
}

nic::Profile profile_for(const AbOptions& options) {
  nic::Profile profile = value_named(nic::profile_names, options.profile);
  for (const auto& [flag, text] : options.model) {
    if (text) flag->set(profile, *text);
  }
  profile.host.stalls = options.stalls;
  profile.variant = value_named(nic::variant_names, options.variant);
  return profile;
}

Agenda agenda_for(const AbOptions& options) {
  Agenda agenda{.scenario = load_scenario(options.scenario),
                .plan = {.chunk_bytes = chunk_bytes_of(options),
                         .split_imm = own_split_imm(),
                         .profile = profile_for(options),
                         .seed = options.seed},
                .repeats = options.repeats.value_or(options.is_emulated() ? 1 : 3),
                .baselines = !options.no_baselines,
                .piece_sweep = !options.html_path.empty()};
  if (!options.backend.empty()) agenda.plan.backend = options.backend;
  if (!options.is_emulated()) agenda.plan.device = real_device(options);
  return agenda;
}

[[noreturn]] void cannot_write(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), "cannot write " + what);
}

// Leaves the file as it was, in case the runs fail.
void check_writable(const std::string& path) {
  std::error_code ignored;
  const bool existed = std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
  if (!std::ofstream(path, std::ios::app)) cannot_write(path);
  if (!existed) std::filesystem::remove(path, ignored);
}

void print_json(const nlohmann::ordered_json& report) {
  std::cout << report.dump(2, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace)
            << '\n';
}

int run_scenario(const AbOptions& options) {
  const Agenda agenda = agenda_for(options);
  if (!options.html_path.empty()) {
    if (std::error_code ignored;
        std::filesystem::equivalent(options.html_path, options.scenario, ignored)) {
      throw std::runtime_error("--html would overwrite the scenario " + options.scenario);
    }
    check_writable(options.html_path);
  }
  Comparison comparison = compare(agenda, ab::run, std::cerr);
  if (options.scenario == nccl_scenario_name)
    judge_nccl(comparison, nccl::obstacle_in_plugins(nccl::Variables()));
  if (options.json) {
    print_json(comparison_json(comparison));
  } else {
    print_comparison(std::cout, comparison);
  }
  if (!options.html_path.empty()) {
    const std::string page = comparison_page(comparison);
    if (!(std::ofstream(options.html_path) << page << std::flush)) cannot_write(options.html_path);
    std::cerr << "Wrote " << printable(options.html_path) << '\n';
  }
  return comparison.nccl_is_isolated == false ? 1 : 0;
}

int run_commands(const AbOptions& options, const Words& words) {
  chunk_bytes_of(options);  // the shim would only warn
  const CommandComparison comparison =
      compare_commands({split_commands(words), options.repeats.value_or(3),
                        options.output_directory, shim_environment(options)},
                       std::cerr);
  if (options.json) {
    print_json(commands_json(comparison));
  } else {
    print_commands(std::cout, comparison);
  }
  return all_succeeded(comparison) ? 0 : 1;
}

// CLI::Range lets "nan" through.
std::string check_seconds(const std::string& text) {
  const double seconds = parse_number(text).value_or(0);
  return seconds >= 0.1 && seconds <= 3600 ? "" : text + " is not a number from 0.1 to 3600";
}

void add_model_options(CLI::App& app, AbOptions& options) {
  app.add_option("--profile", options.profile,
                 "The emulated link in Gb/s (100, the calibrated one); 2x100 is a bond")
      ->check(is_name_in(nic::profile_names));
  app.add_option("--seed", options.seed, "For the emulated NIC's jitter (1)");
  for (const ModelFlag& flag : model_flags()) {
    app.add_option(flag.name, options.model[&flag],
                   flag.help + (" (" + flag.text_of(flag.value_in({})) + ')'))
        ->type_name(flag.is_time ? "TIME" : "X");
  }
  app.add_flag("--stalls", options.stalls,
               "Stop each modelled process for 20 to 100 us about once a millisecond");
  app.add_option("--variant", options.variant, "How the emulated NIC treats WAIT and ENABLE")
      ->check(is_name_in(nic::variant_names));
}

void add_options(CLI::App& app, AbOptions& options) {
  const auto add_text = [&](const char* name, std::string& value, const char* type,
                            const std::string& help) {
    app.add_option(name, value, help)->type_name(type)->check([](const std::string& text) {
      return text.empty() ? "must not be empty" : "";
    });
  };
  add_text("SCENARIO", options.scenario, "", "A file, or one of: " + built_in_names());
  add_text("--device", options.device, "NAME", "An RDMA device, or emulated (the default)");
  add_text("--peer", options.peer, "HOST[:PORT]",
           "Where --serve runs; by default the device sends to itself");
  add_text("--serve", options.listen, "ADDRESS[:PORT]",
           "Be the far end for another host, until killed");
  app.add_option("--gid-index", options.gid_index, "The GID to use on a real device")
      ->check(CLI::Range(0, 255));
  app.add_option("--seconds", options.seconds, "Length of each run on a real device (3)")
      ->check(check_seconds);
  app.add_option("--repeat", options.repeats, "Interleaved repeats (3; 1 on the emulated NIC)")
      ->check(CLI::Range(1, 1000));
  app.add_option("--backend", options.backend, "The shim's back end")
      ->transform(CLI::IsMember({"auto", "software", "mlx5"}, CLI::ignore_case));
  add_text("--chunk", options.chunk, "SIZE", "The shim's piece size: auto, or a size such as 16K");
  add_model_options(app, options);
  app.add_flag("--no-baselines", options.no_baselines,
               "Skip our reimplementations of published policies");
  app.add_flag("--json", options.json, "Print JSON instead of the table");
  add_text("--html", options.html_path, "FILE", "Also write a page with charts");
  add_text("--output", options.output_directory, "DIR",
           "Where to keep your commands' output and logs");
}

}  // namespace

void add_ab(CLI::App& app, const std::vector<std::string>& command, int& exit_status) {
  auto options = std::make_shared<AbOptions>();
  CLI::App* subcommand = app.add_subcommand("ab", "Compare workloads alone, shared and shimmed");
  subcommand->footer(
      "Or compare your own commands with the shim off and on: perf-shim ab -- ./job ::: "
      "./other-job");
  add_options(*subcommand, *options);
  subcommand->callback([subcommand, options, &command, &exit_status] {
    check_combination(*subcommand, *options, !command.empty());
    if (!options->listen.empty()) ab::serve(real_device(*options), options->listen);
    note_policy();
    exit_status = command.empty() ? run_scenario(*options) : run_commands(*options, command);
    if (!std::cout.flush()) cannot_write("to stdout");
  });
}

}  // namespace perf_shim::cli
