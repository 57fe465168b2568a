// The checks that need no device.
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "doctor.hpp"
#include "perf_shim/backend/provider.hpp"
#include "perf_shim/base/posix.hpp"
#include "perf_shim/config/values.hpp"
#include "perf_shim/host/location.hpp"
#include "perf_shim/host/record.hpp"
#include "perf_shim/log/path.hpp"
#include "tool/live/survey.hpp"
#include "tool/runner/launch.hpp"

namespace perf_shim::cli {
namespace {

using enum Finding::Status;

// A fix may be pasted into a shell.
std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("/._-").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char letter : text)
    word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + '\'';
}

std::string parent_of(const std::string& path) {
  std::filesystem::path full = std::filesystem::absolute(path);
  return (full.has_filename() ? full : full.parent_path()).parent_path();
}

void examine_settings(const Configuration& configuration, Findings& findings) {
  for (const std::string& message : configuration.problems.messages()) {
    findings.push_back({problem, "settings", message,
                        "correct or remove it; a job ignores it, and perf-shim run refuses it"});
  }
  if (configuration.problems.empty()) findings.push_back({ok, "settings", "all are valid"});

  const std::string file = Sources{}.administrator_file;
  if (struct stat status{}; stat(file.c_str(), &status) == 0 && (status.st_mode & S_IWOTH) != 0) {
    findings.push_back({problem, "settings", "any user can change " + file, "chmod 644 " + file});
  }

  const Mode mode = configuration.settings.mode;
  if (is_passive(mode)) {
    findings.push_back(
        {warning, "mode", fmt::format("{}: nothing is held back", name_of(mode)),
         "set it to auto in " + configuration.origins.at(find_option("mode")).source});
  }
  if (const char* name = variable_disabling_locks()) {
    findings.push_back({warning, "provider",
                        fmt::format("{} turns its locks off, so QPs are passed through", name),
                        fmt::format("unset {}", name)});
  }
}

Finding library_finding() try {
  const std::string path = find_library(Library::shim);
  if (path.find_first_of(" :") == std::string::npos) return {ok, "library", path};
  return {problem, "library", "LD_PRELOAD cannot hold " + path,
          "install to a path without spaces and colons"};
} catch (const std::runtime_error& error) {
  return {problem, "library", error.what(), "install the package again, or run meson install"};
}

Finding board_finding(const std::string& directory) {
  const std::string word = shell_word(directory);
  const std::string create = "as root, install -d -m 1777 -o root " + word;
  const auto unusable = [&](const std::string& why, const std::string& fix) {
    return Finding{problem, "board", directory, fix, why + ", so jobs would not see each other"};
  };
  struct stat status {};
  if (stat(directory.c_str(), &status) != 0) {
    if (errno == ENOENT && access(parent_of(directory).c_str(), W_OK | X_OK) == 0) {
      return {ok, "board", directory, "", "the first job will create it"};
    }
    return unusable("it cannot be created (" + error_text(errno) + ')', create);
  }
  if (!S_ISDIR(status.st_mode))
    return unusable("it is not a directory", "remove it, or set PERF_SHIM_DIR");
  if (access(directory.c_str(), R_OK | W_OK | X_OK) != 0) {
    const bool is_read_only = errno == EROFS;
    return unusable(error_text(errno), is_read_only ? "mount it writable" : create);
  }
  struct statfs system {};
  statfs(directory.c_str(), &system);
  if ((system.f_blocks > 0 && system.f_bavail == 0) ||
      (system.f_files > 0 && system.f_ffree == 0)) {
    return unusable("its file system is full", "free some space there");
  }
  if (system.f_type == NFS_SUPER_MAGIC) {
    return unusable("NFS delays its records", "set PERF_SHIM_DIR to a directory under /dev/shm");
  }
  const std::string state =
      fmt::format("mode {:o}, owner {}", status.st_mode & 07777U, status.st_uid);
  if ((status.st_mode & S_IRWXO) != S_IRWXO) {
    return {warning, "board", directory, create, state + "; other users' jobs cannot join it"};
  }
  if ((status.st_mode & S_ISVTX) == 0) {
    return {warning, "board", directory, create, state + "; any user can remove another's records"};
  }
  if (status.st_uid != 0) {
    return {warning, "board", directory, create, state + "; its owner can remove others' records"};
  }
  return {ok, "board", directory, "", state};
}

void examine_board(const std::string& setting, Findings& findings) {
  const auto [directory, is_private] = locate_board(setting);
  if (is_private) {
    return findings.push_back(
        {problem, "board", directory,
         fmt::format("mount the host's board here or on {1}; for Slurm's job_container/tmpfs, as "
                     "root on the host: mkdir -p {1} && mount --bind {0} {1}",
                     directory, second_board_directory),
         "this /dev/shm is private, so jobs would not see each other"});
  }
  findings.push_back(board_finding(directory));
  if (findings.back().status != problem && survey(directory).is_switched_off()) {
    findings.push_back({problem, "mode", "root has switched the host off",
                        "as root, perf-shim set --host --reset", "nothing is held back"});
  }
}

Finding log_finding(const Settings& settings) {
  const std::string& log = settings.log;
  const std::string path = expanded(log, own_placeholders(settings.tenant));
  if (log == "none" || log == "stderr" || access(path.c_str(), W_OK) == 0 ||
      (errno == ENOENT && access(parent_of(path).c_str(), W_OK | X_OK) == 0)) {
    return {ok, "log", log};
  }
  return {problem, "log", log,
          "create its directory, or set PERF_SHIM_LOG to a path that you can write",
          error_text(errno)};
}

Finding memlock_finding() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return {ok, "memlock", "unlimited"};
  return {warning, "memlock", fmt::format("{} KiB", limit.rlim_cur / 1_KiB),
          "ulimit -l unlimited, or raise memlock in /etc/security/limits.conf",
          "queues count toward it, and the shim enlarges them"};
}

}  // namespace

void restart_without_shim() {
  const char* preloaded = std::getenv("LD_PRELOAD");
  std::string list = preloaded != nullptr ? preloaded : "";
  if (list.find("libperf_shim.so") == std::string::npos) return;
  std::ranges::replace_if(
      list, [](char letter) { return letter == ':' || letter == ' '; }, ',');
  std::string others;
  for (const std::string& library : split_list(list)) {
    if (library.find("libperf_shim.so") == std::string::npos) others += library + ':';
  }
  checked(setenv("LD_PRELOAD", others.c_str(), 1), "setenv");

  std::vector<std::string> command;
  std::ifstream arguments("/proc/self/cmdline");
  for (std::string word; std::getline(arguments, word, '\0');) command.push_back(word);
  command.at(0) = std::filesystem::read_symlink("/proc/self/exe");
  execute(command);
}

Findings examine_host(const Configuration& configuration) {
  const Settings& settings = configuration.settings;
  Findings findings;
  examine_settings(configuration, findings);
  findings.push_back(library_finding());
  examine_board(settings.board_directory, findings);
  findings.insert(findings.end(), {log_finding(settings), memlock_finding()});
  examine_nccl(configuration, findings);
  findings.push_back(host_costs());
  examine_devices(settings, findings);
  return findings;
}

}  // namespace perf_shim::cli
