// Reads any number of logs as one, in memory that does not depend on their length.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "event.hpp"
#include "perf_shim/base/posix.hpp"

namespace perf_shim::cli {

class LogFileReader {
 public:
  using Identity = std::pair<std::uint64_t, std::uint64_t>;  // device and inode

  // Without a `file`, it opens the path for each block.
  LogFileReader(Descriptor file, std::string path, Identity identity, bool follows)
      : file_(std::move(file)),
        path_(std::move(path)),
        identity_(std::move(identity)),
        follows_(follows) {}

  // Nothing at the end, after which a followed file may grow. Throws.
  std::optional<LogEvent> next();

  // The file has been found again, perhaps under the name that a rotation gave it.
  void note_path(const std::string& path) { path_ = path; }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::uint64_t skipped_lines() const { return skipped_lines_; }

 private:
  [[nodiscard]] Descriptor reopen() const;
  bool read_more();
  std::optional<std::string> next_line();

  Descriptor file_;
  std::string path_;
  Identity identity_;
  bool follows_;
  off_t offset_ = 0;
  std::string buffer_;
  std::size_t consumed_bytes_ = 0;
  bool is_in_overlong_line_ = false;
  std::uint64_t skipped_lines_ = 0;
};

class LogMerger : Pinned {
 public:
  // Each pattern is a file, with placeholders for any PID, host or tenant, a directory, or "-".
  // Throws.
  LogMerger(std::vector<std::string> patterns, bool follows);

  // The earliest of the files' next events. Throws.
  std::optional<LogEvent> next();

  // Takes up new files, and those that had ended.
  void look_again();

  // By path.
  [[nodiscard]] std::map<std::string, std::uint64_t> skipped_lines() const;

 private:
  void open_file(const std::string& path);
  void advance(LogFileReader& reader);

  std::vector<std::string> patterns_;
  bool follows_;
  std::size_t most_open_files_ = 256;
  std::map<LogFileReader::Identity, LogFileReader> readers_;
  std::multimap<std::int64_t, std::pair<LogEvent, LogFileReader*>> heads_;  // by time
  LogFileReader* last_reader_ = nullptr;
};

}  // namespace perf_shim::cli
