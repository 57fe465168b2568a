// Reads send WQEs. It shares no code with the shim's back end, so that it can catch its mistakes.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace perf_shim::nic {

inline constexpr std::uint32_t block_bytes = 64;
inline constexpr std::uint8_t opcode_wait = 0x0f;
inline constexpr std::uint8_t opcode_enable = 0x17;

struct Segment {
  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t key;
};

struct Wqe {
  bool malformed = false;
  std::uint8_t opcode = 0;
  std::uint32_t blocks = 1;
  bool signalled = false;
  bool solicited = false;
  bool fenced = false;
  std::uint32_t immediate = 0;  // in network order

  std::uint32_t srq_number = 0;  // XRC
  mlx5_wqe_av address{};         // UD
  std::uint64_t remote_address = 0;
  std::uint32_t remote_key = 0;
  std::uint64_t swap_or_add = 0;
  std::uint64_t compare = 0;

  std::uint64_t length = 0;
  std::vector<Segment> segments;
  std::vector<std::byte> inline_data;

  // WAIT and ENABLE
  std::uint32_t index = 0;
  std::uint32_t object_number = 0;
};

bool is_send(const Wqe& wqe);
bool needs_receive(const Wqe& wqe);

// From its first block.
std::uint32_t blocks_of(std::span<const std::byte> first_block);

// `position` is the block counter at which the QP found it.
Wqe parse_wqe(std::span<const std::byte> bytes, std::uint32_t qp_number, std::uint16_t position,
              ibv_qp_type type);

std::vector<Segment> parse_receive_wqe(std::span<const std::byte> bytes);

}  // namespace perf_shim::nic
