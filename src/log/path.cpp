#include "perf_shim/log/path.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <filesystem>

#include "perf_shim/config/values.hpp"

namespace perf_shim {
namespace {

std::string as_file_name(std::string_view name) {
  constexpr std::size_t most_bytes = 100;  // a host and a tenant together fit a file's name
  std::string text(name.substr(0, most_bytes));
  for (char& letter : text) {
    const bool is_inner = &letter != text.data();
    const bool is_plain =
        (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
        (letter >= '0' && letter <= '9') ||
        (is_inner && std::string_view("-.:@+=").find(letter) != std::string_view::npos);
    if (!is_plain) letter = '_';
  }
  return text.empty() ? "_" : text;
}

}  // namespace

std::string host_name() {
  utsname system{};
  uname(&system);
  return &system.nodename[0];
}

Placeholders own_placeholders(std::string_view tenant) {
  return {std::to_string(getpid()), as_file_name(host_name()), as_file_name(tenant)};
}

std::string expanded(std::string_view pattern, const Placeholders& values) {
  const std::string percent = "%";
  const std::array meanings{&values.pid, &values.host, &values.tenant, &percent};
  std::string path;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const bool may_be_one = pattern[at] == '%' && at + 1 < pattern.size();
    const std::size_t which = std::string_view("pht%").find(may_be_one ? pattern[at + 1] : ' ');
    if (which < meanings.size()) {
      path += *meanings[which];
      ++at;
    } else {
      path += pattern[at];
    }
  }
  return path;
}

std::string absolute_pattern(std::string_view pattern) {
  if (pattern == "none" || pattern == "stderr" || pattern.starts_with('/'))
    return std::string(pattern);
  std::error_code error;
  const std::string here = std::filesystem::current_path(error);
  return (error ? "" : replaced(here, "%", "%%") + '/') + std::string(pattern);
}

}  // namespace perf_shim
