#include "own_commands.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/base/posix.hpp"
#include "perf_shim/log/path.hpp"
#include "perf_shim/log/warning.hpp"
#include "tool/runner/launch.hpp"

namespace perf_shim::cli {
namespace {

namespace fs = std::filesystem;

// Empty, since an old log would pass for proof that the shim attached.
fs::path make_directory(const std::string& wanted) {
  std::string path = wanted.empty() ? "perf-shim-ab-XXXXXX" : wanted;
  if (const std::string full = fs::absolute(path); expanded(full, {}) != full)
    throw std::runtime_error("--output: a log's path cannot hold \"%p\", %h, %t or %%: " + full);
  std::error_code error;
  if (!wanted.empty()) {
    fs::create_directories(path, error);
  } else if (mkdtemp(path.data()) == nullptr) {
    error.assign(errno, std::generic_category());
  }
  if (error) throw std::runtime_error("--output: cannot create " + path + ": " + error.message());
  if (!fs::is_empty(path)) throw std::runtime_error("--output: " + path + " is not empty");
  return fs::absolute(path);
}

Descriptor open_file(const std::string& path, int flags) {
  const std::string cannot_open = "cannot open " + path;
  return Descriptor(checked(open(path.c_str(), flags | O_CLOEXEC, 0666), cannot_open.c_str()));
}

pid_t start(const Words& command, const std::string& stem, Words environment, bool shimmed) {
  const Descriptor input = open_file("/dev/null", O_RDONLY);
  const Descriptor output = open_file(stem + ".stdout", O_WRONLY | O_CREAT | O_EXCL);
  const Descriptor errors = open_file(stem + ".stderr", O_WRONLY | O_CREAT | O_EXCL);
  const pid_t child = checked(fork(), "fork");
  if (child != 0) return child;
  try {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    for (std::string& entry : environment) putenv(entry.data());
    if (shimmed) preload(Library::shim);
    checked(dup2(input.get(), STDIN_FILENO), "dup2");
    checked(dup2(output.get(), STDOUT_FILENO), "dup2");
    checked(dup2(errors.get(), STDERR_FILENO), "dup2");
    execute(command);
  } catch (const std::exception& error) {
    std::cerr << "perf-shim: " << printable(error.what()) << '\n';
    _exit(own_failure_status);
  }
}

double to_seconds(const timeval& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
}

nlohmann::json last_event(const fs::path& path, const std::string& kind) {
  auto last = nlohmann::json::object();
  std::ifstream log(path);
  for (std::string line; std::getline(log, line);) {
    const auto event = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (event.is_object() && event.value("event", "") == kind) last = event;
  }
  return last;
}

void read_logs(const fs::path& directory, CommandRun& run) {
  for (const fs::path& path : fs::directory_iterator(directory)) {
    const bool is_own = path.filename().string().starts_with(run.file_stem + '.');
    if (!is_own || path.extension() != ".jsonl") continue;
    run.passthrough_reason =
        last_event(path, "passthrough").value("reason", run.passthrough_reason);
    // A process may write several, each with its totals so far.
    const nlohmann::json summary = last_event(path, "summary");
    const auto requests = summary.value("requests", std::uint64_t{0});
    if (requests == 0) continue;
    run.requests += requests;
    run.split_requests += summary.value("split_requests", std::uint64_t{0});
    run.backend = summary.value("backend", "");
  }
}

Words shim_environment(const CommandAgenda& agenda, const std::string& stem, std::size_t index) {
  Words environment = agenda.shim_environment;
  environment.push_back("PERF_SHIM_LOG=" + stem + ".%p.jsonl");
  // Inside one Slurm job or pod they would otherwise be one tenant.
  if (agenda.commands.size() > 1) {
    environment.push_back("PERF_SHIM_TENANT=ab-" + std::to_string(getpid()) + '-' +
                          std::to_string(index + 1));
  }
  return environment;
}

std::vector<CommandRun> run_together(const CommandAgenda& agenda, const fs::path& directory,
                                     bool shimmed, int repeat) {
  struct Started {
    std::size_t index;
    std::int64_t time_ns;
  };
  std::vector<CommandRun> runs(agenda.commands.size());
  std::map<pid_t, Started> running;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    runs[index].file_stem = "command" + std::to_string(index + 1) + (shimmed ? "-on-" : "-off-") +
                            std::to_string(repeat);
    const std::string stem = directory / runs[index].file_stem;
    // Off holds even where the shim is preloaded already.
    const Words environment =
        shimmed ? shim_environment(agenda, stem, index) : Words{"PERF_SHIM_MODE=off"};
    const Started started{index, monotonic_ns()};
    running[start(agenda.commands[index], stem, environment, shimmed)] = started;
  }
  while (!running.empty()) {
    int status = 0;
    rusage usage{};
    const auto ended = running.extract(checked(wait4(-1, &status, 0, &usage), "wait4"));
    if (ended.empty()) continue;
    CommandRun& run = runs[ended.mapped().index];
    run.wall_seconds = static_cast<double>(monotonic_ns() - ended.mapped().time_ns) / 1_s;
    run.cpu_seconds = to_seconds(usage.ru_utime) + to_seconds(usage.ru_stime);
    run.exit_status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }
  for (CommandRun& run : runs) read_logs(directory, run);
  return runs;
}

}  // namespace

std::vector<Words> split_commands(const Words& words) {
  std::vector<Words> commands(1);
  for (const std::string& word : words) {
    if (word == ":::") {
      commands.emplace_back();
    } else {
      commands.back().push_back(word);
    }
  }
  if (std::ranges::any_of(commands, &Words::empty)) {
    throw std::runtime_error("\":::\" needs a command on each side");
  }
  return commands;
}

CommandComparison compare_commands(const CommandAgenda& agenda, std::ostream& progress) {
  CommandComparison comparison{make_directory(agenda.directory)};
  for (const Words& words : agenda.commands) comparison.commands.push_back({words});
  std::signal(SIGCHLD, SIG_DFL);  // if it was ignored, there would be no statuses
  progress << "Output goes to " << printable(comparison.directory.string()) << '\n';

  int started_runs = 0;
  for (int repeat = 1; repeat <= agenda.repeats; ++repeat) {
    for (const bool shimmed : {false, true}) {
      progress << '[' << ++started_runs << '/' << 2 * agenda.repeats << "] shim "
               << (shimmed ? "on" : "off") << std::endl;
      const auto runs = run_together(agenda, comparison.directory, shimmed, repeat);
      for (std::size_t index = 0; index < runs.size(); ++index) {
        CommandRecord& record = comparison.commands[index];
        (shimmed ? record.on : record.off).push_back(runs[index]);
      }
    }
  }
  return comparison;
}

}  // namespace perf_shim::cli
