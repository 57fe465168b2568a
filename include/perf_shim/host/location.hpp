// Slurm's job_container/tmpfs and container runtimes give a job a /dev/shm of its own, where the
// default board would work, and show it nobody.
#pragma once

#include <string>

namespace perf_shim {

// Where such a job looks for the host's board.
inline constexpr const char* second_board_directory = "/run/perf-shim";

struct BoardLocation {
  std::string directory;
  bool is_private = false;
};

// A `setting` other than the default is taken at its word. `root` is put before every path.
BoardLocation locate_board(const std::string& setting, const std::string& root = {});

// So that the container's later processes do not take the board for the host's.
void mark_as_private(const std::string& directory);

}  // namespace perf_shim
