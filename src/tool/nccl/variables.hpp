#pragma once

#include <map>
#include <string>

namespace perf_shim::nccl {

// NCCL's settings as it would find them from here: in the environment, then in $NCCL_CONF_FILE or
// ~/.nccl.conf, then in the host's file. The first value of a name counts.
class Variables {
 public:
  explicit Variables(const std::string& host_file = "/etc/nccl.conf");

  // As NCCL does before it makes a QP.
  void copy_to_environment() const;

  [[nodiscard]] bool has(const std::string& name) const { return entries_.contains(name); }
  [[nodiscard]] std::string text(const std::string& name) const;  // empty if it is not set
  [[nodiscard]] long number(const std::string& name, long by_default = 0) const;
  [[nodiscard]] std::string cite(const std::string& name) const;  // "NAME=value in FILE"

  // Whether it has been told to send a large message as a WRITE and an empty immediate.
  [[nodiscard]] bool sends_immediate_apart() const;

 private:
  struct Entry {
    std::string value;
    std::string place;
  };

  void read_file(const std::string& path);

  std::map<std::string, Entry> entries_;
};

}  // namespace perf_shim::nccl
