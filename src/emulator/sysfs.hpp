#pragma once

#include <filesystem>

#include "perf_shim/base/posix.hpp"
#include "port.hpp"

namespace perf_shim::nic {

// A private directory in which libibverbs, given it as SYSFS_PATH, finds one mlx5 device.
class Sysfs : Pinned {
 public:
  explicit Sysfs(const Port& port);
  ~Sysfs();

  [[nodiscard]] const std::filesystem::path& root() const { return root_; }

 private:
  std::filesystem::path root_;
};

}  // namespace perf_shim::nic
