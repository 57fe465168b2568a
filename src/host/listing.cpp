#include "perf_shim/host/listing.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "perf_shim/base/posix.hpp"

namespace perf_shim {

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

}  // namespace perf_shim
