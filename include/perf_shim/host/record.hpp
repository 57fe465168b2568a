// The format of one process's record on the host board; docs/board.md describes it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "perf_shim/schedule/policy.hpp"

namespace perf_shim {

struct Record {
  Presence presence;
  bool observing = false;       // only other observers take notice
  std::int64_t written_ns = 0;  // wall clock
  std::uint32_t pid = 0;        // for people to read, never an identity
  std::string tenant;           // likewise; cut to fit
};

inline constexpr std::uint16_t record_version = 1;
inline constexpr std::size_t record_bytes = 256;

std::array<std::byte, record_bytes> encode(const Record& record);

// Takes any bytes. What it returns is within the ranges that the policy expects.
std::optional<Record> decode(std::span<const std::byte> bytes);

}  // namespace perf_shim
