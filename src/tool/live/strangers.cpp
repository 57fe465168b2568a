#include <sys/stat.h>

#include <cstdlib>
#include <set>

#include "files.hpp"
#include "perf_shim/host/listing.hpp"
#include "ports.hpp"

namespace perf_shim::cli {
namespace {

struct OpenFiles {
  std::set<std::string> devices;
  bool is_on_another_board = false;
};

OpenFiles open_files_of(const std::filesystem::path& process, const Listing& board) {
  OpenFiles files;
  for (const std::filesystem::path& link : entries_of(process / "fd")) {
    std::error_code error;
    const std::filesystem::path target = read_symlink(link, error);
    const std::string name = target.filename();
    if (name.starts_with("uverbs") && target.parent_path().filename() == "infiniband")
      files.devices.insert(name);
    // One that was withdrawn a moment ago has no links left.
    struct stat status {};
    files.is_on_another_board |= is_record_name(name) && !board.status(name) &&
                                 stat(link.c_str(), &status) == 0 && status.st_nlink > 0;
  }
  return files;
}

bool has_library(const std::filesystem::path& process) {
  std::ifstream maps(process / "maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("libperf_shim.so") != std::string::npos) return true;
  }
  return false;
}

// The shim starts its thread with the first QP that it sees.
bool has_progress_thread(const std::filesystem::path& process) {
  return std::ranges::any_of(entries_of(process / "task"), [&](const auto& task) {
    return task.filename() != process.filename() && first_line_of(task / "comm") == "perf-shim";
  });
}

// Empty if it is no stranger.
std::string_view reason_for(const std::filesystem::path& process, const OpenFiles& files) {
  if (has_progress_thread(process)) return files.is_on_another_board ? "on another board" : "";
  return has_library(process) ? "the shim is off, bypassed or sees no QP" : "without the shim";
}

}  // namespace

std::vector<Stranger> find_strangers(const std::string& board_directory) {
  const Listing board(board_directory);
  std::vector<Stranger> strangers;
  for (const std::filesystem::path& process : entries_of("/proc")) {
    const pid_t pid = std::atoi(process.filename().c_str());
    if (pid <= 0) continue;
    const OpenFiles files = open_files_of(process, board);
    const std::string_view reason = files.devices.empty() ? "" : reason_for(process, files);
    const std::string command = reason.empty() ? "" : first_line_of(process / "comm");
    struct stat status {};
    if (reason.empty() || stat(process.c_str(), &status) != 0) continue;
    for (const std::string& device : files.devices)
      strangers.push_back({pid, status.st_uid, command, device, reason});
  }
  std::ranges::stable_sort(strangers, {}, &Stranger::pid);
  return strangers;
}

}  // namespace perf_shim::cli
