#pragma once

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>

struct ScratchDirectory {
  ScratchDirectory() {
    std::string pattern = std::filesystem::temp_directory_path() / "perf-shim-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
    path = pattern;
  }
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::filesystem::path path;
};
