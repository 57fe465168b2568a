#pragma once

#include <endian.h>
#include <linux/types.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "perf_shim/base/posix.hpp"

namespace perf_shim::nic {

// A process's address space, as DMA sees it. Unmapped memory reads as zeros.
class Memory {
 public:
  Memory() = default;
  explicit Memory(Descriptor file) : file_(std::move(file)) {}

  // While the process is known not to run, neighbouring reads share one system call.
  void set_frozen(bool is_frozen) {
    is_frozen_ = is_frozen;
    lines_.clear();
  }

  bool read_bytes(std::uint64_t address, std::span<std::byte> bytes) const {
    const std::uint64_t offset = address % line_bytes;
    if (!is_frozen_ || offset + bytes.size() > line_bytes) return read_now(address, bytes);
    const Line* line = line_at(address - offset);
    if (line != nullptr) std::copy_n(&line->bytes[offset], bytes.size(), bytes.begin());
    return line != nullptr;
  }

  bool write_bytes(std::uint64_t address, std::span<const std::byte> bytes) const {
    lines_.clear();
    return pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) ==
           std::ssize(bytes);
  }

  template <class T>
  [[nodiscard]] T read(std::uint64_t address) const {
    T value{};
    read_bytes(address, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  // For a counter that its process may be storing to. Unlike DMA, the kernel's copy can see half of
  // a store, so it is read until two readings agree.
  [[nodiscard]] std::optional<std::uint32_t> read_counter(std::uint64_t address) const {
    std::optional<__be32> previous;
    for (__be32 word = 0; read_bytes(address, std::as_writable_bytes(std::span(&word, 1)));) {
      if (is_frozen_ || std::exchange(previous, word) == word) return be32toh(word);
    }
    return std::nullopt;
  }

  template <class T>
  void write(std::uint64_t address, const T& value) const {
    write_bytes(address, std::as_bytes(std::span(&value, 1)));
  }

 private:
  static constexpr std::size_t line_bytes = 1024;
  static constexpr std::size_t most_lines = 4;

  struct Line {
    std::uint64_t address;
    std::array<std::byte, line_bytes> bytes;
  };

  [[nodiscard]] bool read_now(std::uint64_t address, std::span<std::byte> bytes) const {
    return pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) ==
           std::ssize(bytes);
  }

  const Line* line_at(std::uint64_t address) const {
    const auto found = std::ranges::find(lines_, address, &Line::address);
    if (found != lines_.end()) return &*found;
    if (lines_.size() == most_lines) lines_.clear();
    if (read_now(address, lines_.emplace_back(Line{address}).bytes)) return &lines_.back();
    lines_.clear();
    return nullptr;
  }

  Descriptor file_;
  bool is_frozen_ = false;
  mutable std::vector<Line> lines_;
};

}  // namespace perf_shim::nic
