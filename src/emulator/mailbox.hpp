#pragma once

#include <array>
#include <cstdint>

namespace perf_shim::nic {

// Bits are counted from the top of the first byte.
struct Field {
  std::size_t first_bit;
  std::size_t bits;

  [[nodiscard]] constexpr Field within(std::size_t base_bit) const {
    return {base_bit + first_bit, bits};
  }
};

// The beginning of a firmware command or of its reply: the rest is zero.
struct Mailbox {
  template <class Number = std::uint32_t>
  [[nodiscard]] Number get(Field field) const {
    std::uint64_t value = 0;
    for (std::size_t bit = field.first_bit; bit < field.first_bit + field.bits; ++bit)
      value = value << 1U | (bytes.at(bit / 8) >> (7 - bit % 8) & 1U);
    return static_cast<Number>(value);
  }
  void set(Field field, std::uint64_t value) {
    for (std::size_t index = 0; index < field.bits; ++index) {
      const std::size_t bit = field.first_bit + field.bits - 1 - index;
      bytes.at(bit / 8) |= static_cast<std::uint8_t>((value >> index & 1U) << (7 - bit % 8));
    }
  }

  std::array<std::uint8_t, 512> bytes{};
};

inline constexpr Field opcode_field{0, 16};
inline constexpr Field object_number_field{0x48, 24};

// A QP's context, where it lies in commands and in the reply to a query.
namespace qpc {
constexpr Field at(std::size_t first_bit, std::size_t bits) { return {0xc0 + first_bit, bits}; }
inline constexpr Field state = at(0, 4);
inline constexpr Field transport = at(0x8, 8);
inline constexpr Field pd = at(0x28, 24);
inline constexpr Field mtu = at(0x40, 3);
inline constexpr Field log_receive_slots = at(0x49, 4);
inline constexpr Field log_receive_stride = at(0x4d, 3);
inline constexpr Field log_send_blocks = at(0x51, 4);
inline constexpr Field data_in_order = at(0x5a, 1);
inline constexpr Field doorbell_page = at(0x68, 24);
inline constexpr Field user_index = at(0x88, 24);
inline constexpr Field remote_number = at(0xa8, 24);
inline constexpr Field has_grh = at(0xe8, 1);
inline constexpr Field remote_lid = at(0xf0, 16);
inline constexpr Field timeout = at(0x100, 5);
inline constexpr Field gid_index = at(0x108, 8);
inline constexpr Field traffic_class = at(0x124, 8);
inline constexpr std::size_t remote_gid_byte = at(0x140, 0).first_bit / 8;
inline constexpr Field dscp = at(0x1ca, 6);
inline constexpr Field source_port = at(0x1d0, 16);
inline constexpr Field ethernet_priority = at(0x1e1, 3);
inline constexpr Field service_level = at(0x1e4, 4);
inline constexpr Field port = at(0x1e8, 8);
inline constexpr Field log_reads = at(0x388, 3);
inline constexpr Field retries = at(0x38d, 3);
inline constexpr Field rnr_retries = at(0x390, 3);
inline constexpr Field send_cq = at(0x3e8, 24);
inline constexpr Field allows_reads = at(0x490, 1);
inline constexpr Field allows_writes = at(0x491, 1);
inline constexpr Field allows_atomics = at(0x492, 1);
inline constexpr Field rnr_timer = at(0x4a3, 5);
inline constexpr Field receive_cq = at(0x4e8, 24);
inline constexpr Field record_offset = at(0x500, 64);
inline constexpr Field receive_type = at(0x565, 3);
inline constexpr Field shared_queue = at(0x568, 24);
inline constexpr Field record_memory = at(0x720, 32);
}  // namespace qpc

}  // namespace perf_shim::nic
