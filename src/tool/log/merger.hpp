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
  LogFileReader(Descriptor file, std::string path, bool follows)
      : file_(std::move(file)), path_(std::move(path)), follows_(follows) {}

  // Nothing at the end, after which a followed file may grow. Throws.
  std::optional<LogEvent> next();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::uint64_t skipped_lines() const { return skipped_lines_; }

 private:
  bool read_more();
  std::optional<std::string> next_line();

  Descriptor file_;
  std::string path_;
  bool follows_;
  std::string buffer_;
  std::size_t consumed_bytes_ = 0;
  bool is_in_overlong_line_ = false;
  std::uint64_t skipped_lines_ = 0;
};

class LogMerger : Pinned {
 public:
  // Each pattern is a file, with %p for any PID, a directory, or "-". Throws.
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
  std::map<std::pair<std::uint64_t, std::uint64_t>, LogFileReader> readers_;  // by device and inode
  std::multimap<std::int64_t, std::pair<LogEvent, LogFileReader*>> heads_;    // by time
  LogFileReader* last_reader_ = nullptr;
};

}  // namespace perf_shim::cli
