// The flags of run, config, log and doctor.
#include "commands.hpp"

#include <pwd.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <memory>

#include "doctor/doctor.hpp"
#include "log/show.hpp"
#include "perf_shim/base/posix.hpp"
#include "perf_shim/config/configuration.hpp"
#include "perf_shim/config/values.hpp"
#include "perf_shim/log/path.hpp"
#include "perf_shim/log/warning.hpp"
#include "settings/report.hpp"
#include "tool/runner/launch.hpp"

namespace perf_shim::cli {
namespace {

void export_variable(std::string_view name, const std::string& value) {
  checked(setenv(std::string(name).c_str(), value.c_str(), 1), "setenv");
}

// CLI11 indents the lines of a help text, but does not break them.
std::string wrapped(std::string text) {
  constexpr std::size_t columns = 70;
  for (std::size_t begin = 0; text.size() - begin > columns;) {
    begin = text.rfind(' ', begin + columns);
    text.at(begin) = '\n';
  }
  return text;
}

// A flag for each option. It reaches the job as the option's variable.
class SettingFlags : Pinned {
 public:
  explicit SettingFlags(CLI::App& app) {
    for (const Option& option : options()) {
      const std::string help =
          wrapped(std::string(option.meaning) + ". Values: " + std::string(option.accepted));
      CLI::Option* flag = option.key() == "profile" ? add_list_flag(app, option, help)
                                                    : add_value_flag(app, option, help);
      flag->type_name("VALUE")->group("Settings");
    }
  }

  // Also exports what the profiles add, for a launcher that drops LD_PRELOAD.
  [[nodiscard]] Configuration apply(Sources sources = {}) const {
    sources.flags = given_;
    Configuration configuration = read_configuration(sources);
    for (const std::string& note : apply_profiles(configuration.settings)) {
      std::cerr << "perf-shim: " << note << '\n';
    }
    return configuration;
  }

 private:
  CLI::Option* add_value_flag(CLI::App& app, const Option& option, const std::string& help) {
    const auto take_value = [this, &option](const std::string& value) { take(option, value); };
    return app.add_option_function<std::string>(option.flag(), take_value, help)->take_last();
  }

  // It may be repeated, and adds to the variable.
  CLI::Option* add_list_flag(CLI::App& app, const Option& option, const std::string& help) {
    const auto take_lists = [this, &option](const std::vector<std::string>& lists) {
      const char* inherited = std::getenv(std::string(option.variable).c_str());
      std::string joined(without_quotes(inherited != nullptr ? inherited : ""));
      for (const std::string& list : lists) {
        for (const std::string& name : split_list(list)) {
          if (Settings trial; !option.parse(name, trial)) {
            throw std::runtime_error(refusal(option.flag(), name, option.accepted));
          }
          joined += (joined.empty() ? "" : ",") + name;
        }
      }
      take(option, joined);
    };
    return app.add_option_function<std::vector<std::string>>(option.flag(), take_lists, help)
        ->allow_extra_args(false);
  }

  void take(const Option& option, const std::string& value) {
    export_variable(option.variable, value);
    given_.push_back(&option);
  }

  std::vector<const Option*> given_;
};

// The job may change its directory before it opens a device.
void fix_relative_paths(const Configuration& configuration) {
  const auto fix = [&](const char* key, const std::string& path, const std::string& absolute) {
    const Option* option = find_option(key);
    if (absolute != path && !configuration.locks.contains(option))
      export_variable(option->variable, absolute);
  };
  const Settings& settings = configuration.settings;
  if (!settings.config_file.empty())
    fix("config", settings.config_file, std::filesystem::absolute(settings.config_file));
  if (!settings.board_directory.empty())
    fix("dir", settings.board_directory, std::filesystem::absolute(settings.board_directory));
  fix("log", settings.log, absolute_pattern(settings.log));
}

uid_t user_named(const std::string& name) {
  if (const passwd* entry = getpwnam(name.c_str())) return entry->pw_uid;
  const auto number = parse_whole(name);
  if (!number || *number >= std::numeric_limits<uid_t>::max()) {
    throw std::runtime_error("--user: there is no user " + cited(name));
  }
  return static_cast<uid_t>(*number);
}

}  // namespace

void add_run(CLI::App& app, const std::vector<std::string>& command) {
  CLI::App* run = app.add_subcommand("run", "Run a command with the shim preloaded");
  run->footer("The command follows \"--\": perf-shim run --log stderr -- ./job");
  run->callback([flags = std::make_shared<SettingFlags>(*run), &command] {
    require_command(command);
    const Configuration configuration = flags->apply();
    if (!configuration.problems.empty())
      throw std::runtime_error(configuration.problems.in_one_line());
    fix_relative_paths(configuration);
    preload(Library::shim);
    execute(command);
  });
}

void add_config(CLI::App& app, int& exit_status) {
  CLI::App* config = app.add_subcommand("config", "Show every setting, and where it came from");
  const auto* json = config->add_flag("--json")->description("Print JSON");
  const auto* reference =
      config->add_flag("--reference")->description("Print the table of all settings, as Markdown");
  const auto* user =
      config->add_option("--user", "Show what this user would get")->type_name("NAME");
  const auto* file =
      config->add_option("--try", "Show what would hold if this were the administrator's file")
          ->type_name("FILE");
  config->callback([=, flags = std::make_shared<SettingFlags>(*config), &exit_status] {
    if (*reference) {
      print_reference(std::cout);
      return flush_output();
    }
    Sources sources;
    if (*user) sources.user = user_named(user->as<std::string>());
    if (*file) {
      sources.administrator_file = file->as<std::string>();
      read_small_file(sources.administrator_file, Pipes::refused);  // this one must exist
    }
    const Configuration configuration = flags->apply(sources);
    (*json ? print_configuration_json : print_configuration)(std::cout, configuration);
    flush_output();
    for (const std::string& problem : configuration.problems.messages()) {
      std::cerr << "perf-shim: " << printable(problem) << '\n';
      exit_status = own_failure_status;
    }
  });
}

void add_log(CLI::App& app) {
  auto request = std::make_shared<LogRequest>();
  CLI::App* log = app.add_subcommand("log", "Read decision logs, merged by time");
  log->footer("Why a job was slowed: perf-shim log --summary job.%p.jsonl");
  log->add_option("FILE", request->paths,
                  "A log, with %p, %h and %t for any PID, host and tenant; a directory of *.jsonl; "
                  "or - for stdin. By default, the log setting")
      ->type_name("");
  const auto add_filter = [log](const char* name, auto& field, const char* type, const char* help) {
    return log->add_option(name, field, help)->type_name(type)->allow_extra_args(false);
  };
  add_filter("--tenant", request->tenants, "NAME", "Only this tenant");
  add_filter("--host", request->hosts, "NAME", "Only this host");
  add_filter("--pid", request->pids, "PID", "Only this process");
  auto* device = add_filter("--device", request->devices, "NAME", "Only events on this device");
  auto* event =
      add_filter("--event", request->events, "NAME", "Only these events, as in class,protection");
  auto* since = add_filter("--since", request->since, "TIME",
                           "Not before a UTC time such as 2030-01-31T14:00, or an age such as 10m");
  auto* until = add_filter("--until", request->until, "TIME", "Not after this time or age");
  auto* follow =
      log->add_flag("-f,--follow", request->follows, "Wait for more lines and new files");
  auto* json = log->add_flag("--json", request->prints_json, "Print the lines as they are");
  auto* summary = log->add_flag("--summary", request->summarises,
                                "Say what slowed each tenant, and for how long")
                      ->excludes(follow, json, device, event, since, until);
  log->add_flag("--trace", request->traces, "Print a trace for Perfetto")
      ->excludes(follow, json, summary);
  log->callback([request] {
    show_logs(*request, std::cout, std::cerr);
    flush_output();
  });
}

void add_doctor(CLI::App& app, int& exit_status) {
  CLI::App* doctor =
      app.add_subcommand("doctor", "Check this host, and say how to fix each problem");
  doctor->footer("The exit status is 1 if there is a problem.");
  const auto* json = doctor->add_flag("--json")->description("Print JSON");
  doctor->callback([json, flags = std::make_shared<SettingFlags>(*doctor), &exit_status] {
    restart_without_shim();
    const Findings findings = examine_host(flags->apply());
    (*json ? print_findings_json : print_findings)(std::cout, findings);
    flush_output();
    exit_status = has_problem(findings) ? 1 : 0;
  });
}

}  // namespace perf_shim::cli
