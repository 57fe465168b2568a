#include "perf_shim/interpose/devx_command.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>

namespace perf_shim {
namespace {

// Part of one big-endian word. Bits are counted from the top of the command's first.
struct BitField {
  [[nodiscard]] std::uint32_t in(std::span<const std::uint8_t> bytes) const {
    return (word_in(bytes) & mask()) >> shift();
  }
  void set(std::span<std::uint8_t> bytes, std::uint32_t value) const {
    const std::uint32_t word = htobe32((word_in(bytes) & ~mask()) | (value << shift() & mask()));
    std::memcpy(&bytes[first_bit / 32 * 4], &word, sizeof word);
  }

  [[nodiscard]] std::uint32_t word_in(std::span<const std::uint8_t> bytes) const {
    std::uint32_t word = 0;
    std::memcpy(&word, &bytes[first_bit / 32 * 4], sizeof word);
    return be32toh(word);
  }
  [[nodiscard]] std::size_t shift() const { return 32 - first_bit % 32 - bits; }
  [[nodiscard]] std::uint32_t mask() const { return ((1U << bits) - 1) << shift(); }

  std::size_t first_bit;
  std::size_t bits;
};

constexpr BitField opcode_bits{0, 16};
constexpr BitField remote_number_bits{0x168, 24};
constexpr BitField log_reads_bits{0x448, 3};

constexpr std::size_t path_bit = 0x180;
constexpr BitField has_grh_bits{path_bit + 0x28, 1};
constexpr BitField remote_lid_bits{path_bit + 0x30, 16};
constexpr BitField traffic_class_bits{path_bit + 0x64, 8};
constexpr BitField flow_label_bits{path_bit + 0x6c, 20};
constexpr std::size_t remote_gid_byte = (path_bit + 0x80) / 8;
constexpr BitField dscp_bits{path_bit + 0x10a, 6};
constexpr BitField source_port_bits{path_bit + 0x110, 16};
constexpr BitField ethernet_priority_bits{path_bit + 0x121, 3};
constexpr BitField service_level_bits{path_bit + 0x124, 4};
constexpr BitField port_bits{path_bit + 0x128, 8};

// Those to ERR and RESET hold no context, and are shorter.
constexpr std::size_t transition_bytes = 272;

ibv_qp_state state_after(std::span<const std::uint8_t> bytes) {
  switch (bytes.size() >= 4 ? opcode_bits.in(bytes) : 0) {
    case 0x502: return IBV_QPS_INIT;
    case 0x503: return IBV_QPS_RTR;
    case 0x504: return IBV_QPS_RTS;
    case 0x507: return IBV_QPS_ERR;
    case 0x50a: return IBV_QPS_RESET;
    default: return IBV_QPS_UNKNOWN;
  }
}

bool has_context(ibv_qp_state state) { return state >= IBV_QPS_INIT && state <= IBV_QPS_RTS; }

}  // namespace

bool DevxCommand::creates_qp(std::span<const std::uint8_t> bytes) {
  return bytes.size() >= 4 && opcode_bits.in(bytes) == 0x500;
}

std::optional<DevxCommand> DevxCommand::transition_in(std::span<const std::uint8_t> bytes) {
  const ibv_qp_state state = state_after(bytes);
  if (state == IBV_QPS_UNKNOWN || (has_context(state) && bytes.size() < transition_bytes))
    return std::nullopt;
  return DevxCommand(bytes);
}

std::uint8_t DevxCommand::port_number() const {
  return has_context(state_after(bytes_)) ? static_cast<std::uint8_t>(port_bits.in(bytes_)) : 0;
}

bool DevxCommand::sets_path() const { return state_after(bytes_) == IBV_QPS_RTR; }

int DevxCommand::describe(ibv_qp_attr& attributes, bool is_ethernet) const {
  attributes = {.qp_state = state_after(bytes_), .port_num = port_number()};
  int mask = IBV_QP_STATE | (attributes.port_num != 0 ? IBV_QP_PORT : 0);
  if (sets_path()) {
    ibv_ah_attr& address = attributes.ah_attr;
    address.dlid = static_cast<std::uint16_t>(remote_lid_bits.in(bytes_));
    address.is_global = static_cast<std::uint8_t>(is_ethernet || has_grh_bits.in(bytes_) != 0);
    std::copy_n(&bytes_[remote_gid_byte], sizeof address.grh.dgid.raw,
                std::begin(address.grh.dgid.raw));
    mask |= IBV_QP_AV;
  } else if (attributes.qp_state == IBV_QPS_RTS) {
    attributes.max_rd_atomic = static_cast<std::uint8_t>(1U << log_reads_bits.in(bytes_));
    mask |= IBV_QP_MAX_QP_RD_ATOMIC;
  }
  return mask;
}

// Only RoCE v2 has a source port, and an IP header for the DSCP.
void DevxCommand::set_traffic_class(std::uint8_t traffic_class, bool is_ethernet) {
  if (is_ethernet && source_port_bits.in(bytes_) != 0) dscp_bits.set(bytes_, traffic_class / 4U);
  if (!is_ethernet && has_grh_bits.in(bytes_) != 0) traffic_class_bits.set(bytes_, traffic_class);
}

bool DevxCommand::may_be_spread() const {
  return source_port_bits.in(bytes_) != 0 && flow_label_bits.in(bytes_) == 0;
}
std::uint32_t DevxCommand::remote_qp_number() const { return remote_number_bits.in(bytes_); }
void DevxCommand::set_source_port(std::uint16_t port) { source_port_bits.set(bytes_, port); }

void DevxCommand::set_service_level(std::uint8_t level, bool is_ethernet) {
  (is_ethernet ? ethernet_priority_bits : service_level_bits).set(bytes_, level);
}

}  // namespace perf_shim
