#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>

#include "perf_shim/base/posix.hpp"
#include "ticket.hpp"

namespace perf_shim::ab {

// One tenant's process. It is killed if it is still there when this object goes.
class Child : Pinned {
 public:
  // `files` is the stem of its output files. `sysfs` is the emulated NIC's, or empty.
  Child(const Ticket& ticket, const Plan& plan, std::filesystem::path files,
        const std::filesystem::path& sysfs);
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] int control() const { return control_.get(); }  // its stdin
  bool has_ended();

  // Throws, with what the process said.
  [[noreturn]] void fail(const std::string& what) const;

  Figures collect(std::int64_t timeout_ns, std::int64_t wall_start_ns);

 private:
  [[nodiscard]] std::filesystem::path file(const char* extension) const {
    return std::filesystem::path(files_).replace_extension(extension);
  }
  void prepare_environment(const Plan& plan, const std::filesystem::path& sysfs,
                           std::uint32_t host) const;

  Tenant tenant_;
  std::filesystem::path files_;
  bool has_shim_;
  Descriptor control_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

}  // namespace perf_shim::ab
