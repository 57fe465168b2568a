#include "merger.hpp"

#include <fcntl.h>
#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <span>

#include "perf_shim/base/units.hpp"
#include "perf_shim/config/values.hpp"
#include "perf_shim/log/path.hpp"

namespace perf_shim::cli {
namespace {

constexpr std::size_t block_bytes = 4_KiB;  // for each file at once
constexpr int open_flags = O_RDONLY | O_NOCTTY | O_CLOEXEC;
constexpr std::size_t max_line_bytes = 1_MiB;

std::vector<std::string> paths_matching(const std::string& pattern) {
  std::error_code ignored;
  const bool is_directory = std::filesystem::is_directory(pattern, ignored);
  std::string escaped;
  for (const char letter : pattern) {
    if (std::string_view("\\*?[").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  const std::string wildcards =
      is_directory ? escaped + "/*.jsonl" : expanded(escaped, {"[0-9]*", "*", "*"});
  if (wildcards == escaped || std::filesystem::is_regular_file(pattern, ignored)) return {pattern};
  glob_t found{};
  glob(wildcards.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

}  // namespace

// None if a followed file is gone.
Descriptor LogFileReader::reopen() const {
  Descriptor file(open(path_.c_str(), open_flags));
  if (!file && errno != ENOENT) checked(-1, ("cannot read " + path_).c_str());
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || Identity(status.st_dev, status.st_ino) != identity_) {
    if (follows_) return {};
    throw std::runtime_error(path_ + " was removed or replaced while it was being read");
  }
  lseek(file.get(), offset_, SEEK_SET);
  return file;
}

bool LogFileReader::read_more() {
  buffer_.erase(0, std::exchange(consumed_bytes_, 0));
  if (buffer_.size() > max_line_bytes) {
    buffer_.clear();
    is_in_overlong_line_ = true;
  }
  const Descriptor reopened = file_ ? Descriptor() : reopen();
  if (!file_ && !reopened) return false;
  const int file = file_ ? file_.get() : reopened.get();
  std::array<char, block_bytes> block;
  const ssize_t size = read(file, block.data(), block.size());
  if (size < 0) checked(-1, ("cannot read " + path_).c_str());
  buffer_.append(block.data(), static_cast<std::size_t>(size));
  offset_ += size;

  struct stat status {};
  if (size == 0 && follows_ && fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
      status.st_size < offset_) {
    offset_ = 0;  // it was truncated
    lseek(file, 0, SEEK_SET);
    buffer_.clear();
  }
  return size > 0;
}

std::optional<std::string> LogFileReader::next_line() {
  for (;;) {
    const std::size_t end = buffer_.find('\n', consumed_bytes_);
    if (end != std::string::npos) {
      const std::size_t begin = std::exchange(consumed_bytes_, end + 1);
      if (!std::exchange(is_in_overlong_line_, false)) return buffer_.substr(begin, end - begin);
      ++skipped_lines_;
    } else if (!read_more()) {
      // The writer may yet finish the line.
      if (follows_ || (buffer_.empty() && !is_in_overlong_line_)) return std::nullopt;
      buffer_ += '\n';
    }
  }
}

std::optional<LogEvent> LogFileReader::next() {
  while (auto line = next_line()) {
    if (trimmed(*line).empty()) continue;
    // After a cut-off line, the next writer's follows on the same one. Launchers add labels, too.
    const std::size_t start = line->rfind("{\"version\":");
    if (auto event = parse_event(start == std::string::npos ? *line : line->substr(start))) {
      return event;
    }
    ++skipped_lines_;
  }
  return std::nullopt;
}

LogMerger::LogMerger(std::vector<std::string> patterns, bool follows)
    : patterns_(std::move(patterns)), follows_(follows) {
  // A job can have more processes than we may open files.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0)
    most_open_files_ = std::min<std::size_t>(most_open_files_, files.rlim_cur / 4);
  look_again();
}

void LogMerger::look_again() {
  for (const std::string& pattern : patterns_) {
    const std::vector<std::string> paths = paths_matching(pattern);
    if (paths.empty() && !follows_) throw std::runtime_error("there is no log at " + pattern);
    for (const std::string& path : paths) open_file(path);
  }
  for (auto& [id, reader] : readers_) advance(reader);
}

void LogMerger::open_file(const std::string& path) {
  struct stat status {};
  const int found = path == "-" ? fstat(STDIN_FILENO, &status) : stat(path.c_str(), &status);
  if (found != 0 && errno == ENOENT && follows_) return;
  const std::string cannot_read = "cannot read " + path;
  checked(found, cannot_read.c_str());
  const LogFileReader::Identity id(status.st_dev, status.st_ino);
  if (const auto known = readers_.find(id); known != readers_.end())
    return known->second.note_path(path);
  Descriptor file;
  if (path == "-") {
    file = Descriptor(checked(dup(STDIN_FILENO), cannot_read.c_str()));
  } else if (readers_.size() < most_open_files_ || !S_ISREG(status.st_mode)) {
    file = Descriptor(checked(open(path.c_str(), open_flags), cannot_read.c_str()));
  }
  readers_.try_emplace(id, std::move(file), path, id, follows_);
}

void LogMerger::advance(LogFileReader& reader) {
  if (auto event = reader.next()) {
    const std::int64_t time_us = event->time_us;
    heads_.emplace(time_us, std::pair(std::move(*event), &reader));
  }
}

std::optional<LogEvent> LogMerger::next() {
  // Not before now, or a pipe would hold each line back until the next.
  if (last_reader_ != nullptr) advance(*std::exchange(last_reader_, nullptr));
  if (heads_.empty()) return std::nullopt;
  auto head = heads_.extract(heads_.begin());
  last_reader_ = head.mapped().second;
  return std::move(head.mapped().first);
}

std::map<std::string, std::uint64_t> LogMerger::skipped_lines() const {
  std::map<std::string, std::uint64_t> counts;
  for (const auto& [id, reader] : readers_) {
    if (reader.skipped_lines() > 0) counts[reader.path()] += reader.skipped_lines();
  }
  return counts;
}

}  // namespace perf_shim::cli
