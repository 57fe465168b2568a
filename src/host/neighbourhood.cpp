#include "perf_shim/host/neighbourhood.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/host/board.hpp"

namespace perf_shim {
namespace {

constexpr std::size_t records_in_rotation = 32;
// A neighbour with more than this part of the neighbours' traffic is read every time.
constexpr double much_traffic = 1.0 / 16;
constexpr std::int64_t abandoned_after_ns = 60_s;

double rate_of(const std::optional<Record>& record) {
  if (!record) return 0;
  const auto& [outbound, inbound] = record->presence.load.values;
  return outbound.bytes_per_ns + inbound.bytes_per_ns;
}

}  // namespace

Listing::Listing(const std::string& directory)
    : directory_(opendir(directory.c_str()), closedir), error_(directory_ ? 0 : errno) {}

int Listing::descriptor() const { return directory_ ? dirfd(directory_.get()) : -1; }

std::string_view Listing::next() {
  if (!directory_ || is_cut_short()) return {};
  const dirent* entry = readdir(directory_.get());
  if (entry == nullptr) return {};
  ++entries_seen_;
  return entry->d_name;
}

bool Listing::read(const std::string& name, Block& bytes, struct stat* status) {
  // O_NONBLOCK: it may be a FIFO. pread, not mmap: its owner may truncate it.
  const Descriptor file(openat(descriptor(), name.c_str(),
                               O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!file && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) error_ = errno;
  return file && pread(file.get(), bytes.data(), bytes.size(), 0) == record_bytes &&
         (status == nullptr || fstat(file.get(), status) == 0);
}

std::optional<Record> Listing::record(const std::string& name) {
  Block bytes;
  return read(name, bytes, nullptr) ? decode(bytes) : std::nullopt;
}

std::optional<SignedOrder> Listing::order(const std::string& name) {
  Block bytes;
  struct stat status {};
  // If others may write to the file, its owner need not be its author.
  if (!read(name, bytes, &status) || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return std::nullopt;
  auto order = decode_order(bytes);
  if (!order) return std::nullopt;
  return SignedOrder{std::move(*order), status.st_uid};
}

std::optional<struct stat> Listing::status(const std::string& name) const {
  struct stat status {};
  if (fstatat(descriptor(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return {};
  return status;
}

void Listing::remove(const std::string& name) const { unlinkat(descriptor(), name.c_str(), 0); }

void Neighbourhood::note_file(std::string_view name) {
  if (const auto known = entries_.find(name); known != entries_.end()) {
    known->second.is_listed = true;
  } else {
    entries_.emplace(name, Entry{.turn = files_seen_++});
  }
}

void Neighbourhood::note_urgent(std::string_view name) {
  if (const auto known = entries_.find(name); known != entries_.end()) known->second.is_due = true;
}

int Neighbourhood::refresh(Listing& listing, std::int64_t wall_now_ns) {
  double total_rate = 0;
  std::erase_if(entries_, [&](const auto& each) {
    total_rate += rate_of(each.second.record);
    return !each.second.is_listed;
  });
  const std::size_t period = entries_.size() / (records_in_rotation + 1) + 1;
  int reads = 0;
  int survivors = 0;
  int deaths = 0;
  for (auto& [name, entry] : entries_) {
    entry.is_listed = false;
    entry.is_due |= ++entry.turn % period == 0 || rate_of(entry.record) > much_traffic * total_rate;
    if (!entry.is_due) continue;
    const bool was_live = entry.record.has_value();
    read(listing, name, entry, wall_now_ns);
    ++reads;
    if (was_live) ++(entry.record ? survivors : deaths);
  }
  // If most of our sample has died, so has most of the crowd.
  for (auto& [name, entry] : entries_) {
    if (std::exchange(entry.is_due, false) || deaths <= survivors) continue;
    read(listing, name, entry, wall_now_ns);
    ++reads;
  }
  return reads;
}

void Neighbourhood::read(Listing& listing, const std::string& name, Entry& entry,
                         std::int64_t wall_now_ns) {
  // A read that overlapped a write must not make the neighbour vanish for a heartbeat.
  if (auto record = listing.record(name)) entry.record = std::move(record);
  if (entry.record && Board::is_live(*entry.record, wall_now_ns)) return;

  const std::int64_t long_ago_ns = wall_now_ns - abandoned_after_ns;
  if (const auto dead = std::exchange(entry.record, std::nullopt)) {
    if (dead->written_ns < long_ago_ns) listing.remove(name);
  } else if (const auto status = listing.status(name)) {
    // Its process was killed before the first write.
    if (status->st_size == 0 && status->st_mtim.tv_sec < long_ago_ns / 1_s) listing.remove(name);
  }
}

std::vector<const Record*> Neighbourhood::live_records() const {
  std::vector<const Record*> records;
  records.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) {
    if (entry.record) records.push_back(&*entry.record);
  }
  return records;
}

}  // namespace perf_shim
