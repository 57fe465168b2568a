#include "perf_shim/host/location.hpp"

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <filesystem>
#include <optional>

#include "perf_shim/config/ini.hpp"
#include "perf_shim/host/board.hpp"

namespace perf_shim {
namespace {

constexpr const char* private_mark = "/private";

// As mountinfo writes it.
std::optional<std::string> device_holding(const std::string& directory) {
  struct stat status {};
  if (stat(directory.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return std::nullopt;
  return std::to_string(major(status.st_dev)) + ':' + std::to_string(minor(status.st_dev));
}

// Any user may read the first process's mounts, unless /proc hides processes.
std::optional<std::string> shm_device_of_init(const std::string& root) try {
  const std::string mounts = read_small_file(root + "/proc/1/mountinfo", Pipes::refused);
  std::optional<std::string> topmost;
  for (std::string_view rest = mounts; !rest.empty();) {
    std::string_view line = take_item(rest, '\n');
    std::array<std::string_view, 5> fields;  // ID, parent, device, root and place
    for (std::string_view& field : fields) field = take_item(line, ' ');
    if (fields[4] == "/dev/shm") topmost = fields[2];
  }
  return topmost;
} catch (const std::runtime_error&) {
  return std::nullopt;
}

bool is_in_container(const std::string& root) {
  constexpr std::string_view first_namespace = "pid:[4026531836]";  // the same on every Linux
  std::error_code error;
  const std::string name = std::filesystem::read_symlink(root + "/proc/self/ns/pid", error);
  return !error && name != first_namespace;
}

bool is_private(const std::string& board, const std::string& root) {
  const auto shm_device = device_holding(root + "/dev/shm");
  const auto board_device = device_holding(board);
  if (!shm_device || (board_device && board_device != shm_device)) return false;  // mounted here
  if (shm_device_of_init(root).value_or(*shm_device) != *shm_device) return true;
  // The first process is the container's own. But a host has its board from the time it boots.
  return is_in_container(root) && (!board_device || device_holding(board + private_mark));
}

}  // namespace

BoardLocation locate_board(const std::string& setting, const std::string& root) {
  const std::string board = root + setting;
  if (setting != Settings{}.board_directory || !is_private(board, root)) return {board};
  const std::string second = root + second_board_directory;
  return device_holding(second) ? BoardLocation{second} : BoardLocation{board, true};
}

void mark_as_private(const std::string& directory) {
  if (Board::create(directory)) Board::create(directory + private_mark);
}

}  // namespace perf_shim
