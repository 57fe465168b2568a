#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

namespace perf_shim {

// FNV-1a. Unlike std::hash it is the same in every build, so processes can compare it.
constexpr std::uint64_t stable_hash(std::span<const std::byte> bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::byte byte : bytes) {
    hash = (hash ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3;
  }
  return hash;
}

// Of all that comes before its member `checksum`.
template <class Stored>
std::uint64_t checksum_of(const Stored& stored) {
  static_assert(std::has_unique_object_representations_v<Stored>);
  return stable_hash(std::as_bytes(std::span(&stored, 1)).first(offsetof(Stored, checksum)));
}

// From 0 to 1, for events that should not coincide. Its low bits are as good as random.
constexpr double chance_from(std::int64_t time_ns) {
  return static_cast<double>(static_cast<std::uint64_t>(time_ns) * 0x9e3779b97f4a7c15U >> 40U) /
         (1U << 24U);
}

}  // namespace perf_shim
