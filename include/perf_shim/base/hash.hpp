#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace perf_shim {

// FNV-1a. Unlike std::hash it is the same in every build, so processes can compare it.
constexpr std::uint64_t stable_hash(std::span<const std::byte> bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::byte byte : bytes) {
    hash = (hash ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3;
  }
  return hash;
}

}  // namespace perf_shim
