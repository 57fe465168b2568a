#include "perf_shim/host/listing.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "perf_shim/base/posix.hpp"

namespace perf_shim {

bool is_record_name(std::string_view name) {
  constexpr std::size_t id_digits = 16;
  return name.find('-') != std::string_view::npos && name.size() > id_digits &&
         name[name.size() - id_digits - 1] == '.' &&
         name.find_first_not_of("0123456789abcdef:.-") == std::string_view::npos;
}

Listing::Listing(const std::string& directory)
    : directory_(opendir(directory.c_str()), closedir), error_(directory_ ? 0 : errno) {}

int Listing::descriptor() const { return directory_ ? dirfd(directory_.get()) : -1; }

Listing::Identity Listing::identity() const {
  struct stat status {};
  fstat(descriptor(), &status);
  return {status.st_dev, status.st_ino};
}

std::string_view Listing::next() {
  if (!directory_ || is_cut_short()) return {};
  const dirent* entry = readdir(directory_.get());
  if (entry == nullptr) return {};
  ++entries_seen_;
  return entry->d_name;
}

std::span<std::byte> Listing::read(const std::string& name, std::span<std::byte> bytes,
                                   struct stat* status) {
  // O_NONBLOCK: it may be a FIFO. pread, not mmap: its owner may truncate it.
  const Descriptor file(openat(descriptor(), name.c_str(),
                               O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!file && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) error_ = errno;
  const ssize_t size = file ? pread(file.get(), bytes.data(), bytes.size(), 0) : 0;
  if (size <= 0 || (status != nullptr && fstat(file.get(), status) != 0)) return {};
  return bytes.first(static_cast<std::size_t>(size));
}

std::optional<Record> Listing::record(const std::string& name) {
  AnnexedBlock bytes;
  return decode(read(name, bytes));
}

std::optional<SignedOrder> Listing::order(const std::string& name) {
  Block bytes;
  struct stat status {};
  auto order = decode_order(read(name, bytes, &status));
  // If others may write to the file, its owner need not be its author.
  if (!order || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) return std::nullopt;
  return SignedOrder{std::move(*order), status.st_uid};
}

std::optional<struct stat> Listing::status(const std::string& name) const {
  struct stat status {};
  if (fstatat(descriptor(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return {};
  return status;
}

void Listing::clear_away(const std::string& name, const std::optional<Record>& record,
                         std::int64_t since_ns) const {
  // An empty file's process was killed before the first write.
  const auto file = record ? std::nullopt : status(name);
  const bool is_abandoned =
      record ? record->written_ns < since_ns
             : file && file->st_size == 0 && file->st_mtim.tv_sec < since_ns / 1_s;
  if (is_abandoned) unlinkat(descriptor(), name.c_str(), 0);
}

}  // namespace perf_shim
