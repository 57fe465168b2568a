// Counters that outlive a process. Each user's processes add to one file for each port.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// As they are stored; docs/board.md defines each.
struct Totals {
  PerDirection<std::uint64_t> wire_bytes;
  std::uint64_t held_back_ns = 0;
  std::uint64_t paced_bytes = 0;
  std::uint64_t would_hold_back_ns = 0;
  std::uint64_t would_pace_bytes = 0;
  std::uint64_t unsplit_bytes = 0;
  std::uint64_t unmanaged_bytes = 0;
  std::uint64_t yields = 0;
  std::uint64_t bypasses = 0;
  std::uint64_t delay_samples = 0;
  std::uint64_t delay_ns = 0;
  std::array<std::uint64_t, 18> of_later_releases{};

  Totals& operator+=(const Totals& other);
  [[nodiscard]] bool is_zero() const;
};

inline constexpr std::string_view totals_folder = "totals";  // on the board
inline constexpr std::string_view no_port = "none";

// Never waits. Returns false if the board cannot take them now.
bool add_to_board(const std::string& board_directory, std::string_view port, const Totals& more);

std::optional<Totals> decode_totals(std::span<const std::byte> bytes);

}  // namespace perf_shim
