#include "launch.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::cli {

// Relative to this program, so that an installation can be moved.
std::string find_library(Library library) {
  constexpr std::array<std::array<const char*, 3>, 3> places{{
      // name, in the build tree, under the library directory
      {"libperf_shim.so", "preload", ""},
      {"libperf_shim_nic.so", "src/emulator", "perf-shim"},
      {"perf-shim-tenant", "src/tool/workload", "perf-shim"},
  }};
  const auto [name, built_in, installed_in] = places.at(static_cast<std::size_t>(library));
  const auto own_directory = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const auto installed =
      (own_directory / PERF_SHIM_LIBDIR_FROM_BINDIR / installed_in / name).lexically_normal();
  for (const auto& path : {own_directory / built_in / name, installed}) {
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  throw std::runtime_error("cannot find " + installed.string());
}

void preload(Library library) {
  std::string list = find_library(library);
  // The loader would print a line and run the command without us.
  if (list.find_first_of(" :") != std::string::npos) {
    throw std::runtime_error("LD_PRELOAD cannot hold " + list + ": it has a space or a colon");
  }
  if (const char* others = std::getenv("LD_PRELOAD"); others != nullptr && *others != '\0') {
    list = library == Library::shim ? list + ':' + others : others + (':' + list);
  }
  checked(setenv("LD_PRELOAD", list.c_str(), 1), "setenv");
}

void execute(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  std::cerr << "perf-shim: cannot run " << printable(command[0]) << ": " << error_text(error)
            << '\n';
  _exit(error == ENOENT ? 127 : 126);
}

}  // namespace perf_shim::cli
