#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "actions.hpp"
#include "perf_shim/base/posix.hpp"

namespace perf_shim::cli {

void replace_file(const std::string& path, std::string_view content) {
  const std::string failure = "cannot write " + path;
  if (struct stat status{}; lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw std::runtime_error(failure + ": it is not a regular file");
  }
  // Neither the node exporter nor the shim reads a file with such a name.
  std::string draft = std::filesystem::path(path).replace_filename(".perf-shim-XXXXXX");
  const Descriptor file(checked(mkostemp(draft.data(), O_CLOEXEC), failure.c_str()));
  const ScopeExit remove_draft([&] { unlink(draft.c_str()); });
  while (!content.empty()) {
    const auto written = write(file.get(), content.data(), content.size());
    checked(written < 0 ? -1 : 0, failure.c_str());
    content.remove_prefix(static_cast<std::size_t>(written));
  }
  checked(fchmod(file.get(), 0644), failure.c_str());
  checked(rename(draft.c_str(), path.c_str()), failure.c_str());
}

}  // namespace perf_shim::cli
