#pragma once

#include <string_view>
#include <vector>

namespace perf_shim {

// Changes to this process's environment, made on a copy of its list. Before main(), setenv and
// unsetenv will not do: bash defines its own, which do not work yet, and unsetenv leaves a hole in
// the list through which some runtimes find the auxiliary vector.
class Environment {
 public:
  Environment();

  [[nodiscard]] std::string_view value_of(std::string_view name) const;  // empty if it is unset

  void set(std::string_view name, std::string_view value);
  void unset(std::string_view name);
  void remove_entry(std::string_view entry);  // "NAME=value", only if both match

  // Replaces the process's list, if anything has changed. What it allocates is never freed.
  void install() const;

 private:
  std::vector<char*> entries_;
  bool has_changed_ = false;
};

}  // namespace perf_shim
