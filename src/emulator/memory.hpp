#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "perf_shim/base/posix.hpp"

namespace perf_shim::nic {

// A process's address space, as DMA sees it. Unmapped memory reads as zeros.
class Memory {
 public:
  Memory() = default;
  explicit Memory(Descriptor file) : file_(std::move(file)) {}

  bool read_bytes(std::uint64_t address, std::span<std::byte> bytes) const {
    return pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) ==
           std::ssize(bytes);
  }

  bool write_bytes(std::uint64_t address, std::span<const std::byte> bytes) const {
    return pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) ==
           std::ssize(bytes);
  }

  template <class T>
  [[nodiscard]] T read(std::uint64_t address) const {
    T value{};
    read_bytes(address, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  template <class T>
  void write(std::uint64_t address, const T& value) const {
    write_bytes(address, std::as_bytes(std::span(&value, 1)));
  }

 private:
  Descriptor file_;
};

}  // namespace perf_shim::nic
