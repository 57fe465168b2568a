#include "perf_shim/host/board.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <memory>

#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

// Bounds the time that a flooded directory can cost us.
constexpr int max_directory_entries = 8192;
constexpr std::int64_t abandoned_after_ns = 60_s;

std::optional<Record> read_record(int directory, const char* name) {
  // O_NONBLOCK: it may be a FIFO. pread, not mmap: its owner may truncate it.
  const Descriptor file(
      openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  std::array<std::byte, record_bytes> bytes{};
  if (!file || pread(file.get(), bytes.data(), bytes.size(), 0) != record_bytes) return {};
  return decode(bytes);
}

bool is_linked(const Descriptor& file) {
  struct stat status {};
  return file && fstat(file.get(), &status) == 0 && status.st_nlink > 0;
}

}  // namespace

Board::Board(std::string directory)
    : directory_(std::move(directory)),
      own_id_(std::to_string(random_id())),
      changes_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
  std::error_code ignored;  // the job may change its working directory later
  if (const auto path = std::filesystem::absolute(directory_, ignored); !path.empty()) {
    directory_ = path;
  }
  prepare_directory();
  if (access(directory_.c_str(), R_OK | W_OK | X_OK) != 0) report("use");
}

Board::~Board() {
  while (!own_files_.empty()) withdraw(std::string(own_files_.begin()->first));
}

void Board::prepare_directory() {
  // Like /tmp: anyone may add a record, and only its owner may remove it.
  constexpr mode_t shared = 01777;
  if (mkdir(directory_.c_str(), shared) == 0) {
    chmod(directory_.c_str(), shared);
  } else if (errno != EEXIST) {
    report("create");
  }
  // Not IN_MODIFY: heartbeats must not wake the whole host.
  inotify_add_watch(changes_.get(), directory_.c_str(), IN_ATTRIB | IN_DELETE | IN_MOVED_TO);
}

void Board::report(std::string_view action) {
  const int error = errno;
  if (std::exchange(reported_, true)) return;
  warn({"cannot ", action, " the board directory ", directory_,
        " (PERF_SHIM_DIR): ", error_text(error), "; this job runs without coordination"});
}

std::string Board::file_name(const std::string& port) const { return port + '.' + own_id_; }

void Board::publish(const std::string& port, const Record& record, bool urgent) {
  Descriptor& file = own_files_[port];
  if (!is_linked(file)) {
    prepare_directory();
    constexpr mode_t readable_by_all = 0644;
    const std::string path = directory_ + '/' + file_name(port);
    const int created =
        open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, readable_by_all);
    if (created < 0) return report("write to");
    file = Descriptor(created);
    fchmod(file.get(), readable_by_all);
    urgent = true;
  }
  const auto bytes = encode(record);
  if (pwrite(file.get(), bytes.data(), bytes.size(), 0) != record_bytes) return report("write to");
  if (urgent) futimens(file.get(), nullptr);
}

void Board::withdraw(const std::string& port) {
  if (own_files_.erase(port) > 0) unlink((directory_ + '/' + file_name(port)).c_str());
}

std::vector<Record> Board::read(const std::string& port, std::int64_t wall_now_ns) {
  const std::string prefix = port + '.';
  const std::string own_name = file_name(port);
  std::map<std::string, Record> present;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(directory_.c_str()), closedir);
  for (int count = 0; listing && count < max_directory_entries; ++count) {
    const dirent* entry = readdir(listing.get());
    if (entry == nullptr) break;
    const std::string name = entry->d_name;
    if (!name.starts_with(prefix) || name == own_name) continue;

    auto record = read_record(dirfd(listing.get()), name.c_str());
    // A read that overlapped a write must not make the neighbour vanish for a heartbeat.
    if (const auto last = last_read_.find(name); !record && last != last_read_.end()) {
      record = last->second;
    }
    if (!record || record->written_ns > wall_now_ns + record_lifetime_ns) continue;
    if (record->written_ns > wall_now_ns - record_lifetime_ns) {
      present.emplace(name, std::move(*record));
    } else if (record->written_ns < wall_now_ns - abandoned_after_ns) {
      unlinkat(dirfd(listing.get()), name.c_str(), 0);
    }
  }

  std::vector<Record> records;
  records.reserve(present.size());
  for (const auto& [name, record] : present) records.push_back(record);
  std::erase_if(last_read_, [&](const auto& last) { return last.first.starts_with(prefix); });
  last_read_.merge(present);
  return records;
}

void Board::acknowledge_changes() {
  std::array<char, 16_KiB> events;
  [[maybe_unused]] const auto size = ::read(changes_.get(), events.data(), events.size());
}

}  // namespace perf_shim
