#include "wqe.hpp"

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

namespace perf_shim::nic {
namespace {

constexpr std::size_t segment_bytes = 16;

struct WaitSegment {
  std::uint64_t reserved;
  __be32 index;
  __be32 object_number;
};

struct XrcSegment {
  __be32 srq_number;
  std::array<std::byte, 12> reserved;
};

void require(bool condition) {
  if (!condition) throw std::invalid_argument("malformed WQE");
}

template <class T>
T take(std::span<const std::byte>& bytes) {
  require(bytes.size() >= sizeof(T));
  T value{};
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return value;
}

Segment take_segment(std::span<const std::byte>& bytes) {
  const auto segment = take<mlx5_wqe_data_seg>(bytes);
  return {be64toh(segment.addr), be32toh(segment.byte_count), be32toh(segment.lkey)};
}

void take_remote_address(std::span<const std::byte>& bytes, Wqe& wqe) {
  const auto remote = take<mlx5_wqe_raddr_seg>(bytes);
  wqe.remote_address = be64toh(remote.raddr);
  wqe.remote_key = be32toh(remote.rkey);
}

void take_data(std::span<const std::byte> bytes, bool may_be_inline, Wqe& wqe) {
  auto rest = bytes;
  if (const std::uint32_t count = bytes.empty() ? 0 : be32toh(take<__be32>(rest));
      (count & MLX5_INLINE_SEG) != 0) {
    wqe.length = count & ~std::uint32_t{MLX5_INLINE_SEG};
    require(may_be_inline && wqe.length <= rest.size());
    wqe.inline_data.assign(rest.begin(), rest.begin() + static_cast<std::ptrdiff_t>(wqe.length));
    bytes = bytes.subspan((sizeof count + wqe.length + segment_bytes - 1) / segment_bytes *
                          segment_bytes);
  }
  while (!bytes.empty()) {
    const Segment segment = take_segment(bytes);
    require(segment.length != 0);  // to the hardware, zero means 2 GiB
    wqe.segments.push_back(segment);
    wqe.length += segment.length;
  }
}

void take_body(std::span<const std::byte> bytes, Wqe& wqe) {
  switch (wqe.opcode) {
    case MLX5_OPCODE_NOP: return;
    case opcode_wait:
    case opcode_enable: {
      const auto segment = take<WaitSegment>(bytes);
      require(bytes.empty() && segment.reserved == 0);
      wqe.index = be32toh(segment.index);
      wqe.object_number = be32toh(segment.object_number);
      return;
    }
    case MLX5_OPCODE_SEND:
    case MLX5_OPCODE_SEND_IMM: return take_data(bytes, true, wqe);
    case MLX5_OPCODE_RDMA_WRITE:
    case MLX5_OPCODE_RDMA_WRITE_IMM:
    case MLX5_OPCODE_RDMA_READ:
      take_remote_address(bytes, wqe);
      return take_data(bytes, wqe.opcode != MLX5_OPCODE_RDMA_READ, wqe);
    case MLX5_OPCODE_ATOMIC_CS:
    case MLX5_OPCODE_ATOMIC_FA: {
      take_remote_address(bytes, wqe);
      const auto operands = take<mlx5_wqe_atomic_seg>(bytes);
      wqe.swap_or_add = be64toh(operands.swap_add);
      wqe.compare = be64toh(operands.compare);
      take_data(bytes, false, wqe);
      return require(wqe.length == sizeof(std::uint64_t));
    }
    default: require(false);
  }
}

std::size_t size_of(const mlx5_wqe_ctrl_seg& control) {
  return (be32toh(control.qpn_ds) & 0x3fU) * segment_bytes;
}

}  // namespace

bool is_send(const Wqe& wqe) {
  return wqe.opcode == MLX5_OPCODE_SEND || wqe.opcode == MLX5_OPCODE_SEND_IMM;
}

bool needs_receive(const Wqe& wqe) {
  return is_send(wqe) || wqe.opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
}

std::uint32_t blocks_of(std::span<const std::byte> first_block) {
  const std::size_t bytes = size_of(take<mlx5_wqe_ctrl_seg>(first_block));
  return std::max(static_cast<std::uint32_t>((bytes + block_bytes - 1) / block_bytes), 1U);
}

Wqe parse_wqe(std::span<const std::byte> bytes, std::uint32_t qp_number, std::uint16_t position,
              ibv_qp_type type) {
  Wqe wqe{.blocks = static_cast<std::uint32_t>(bytes.size() / block_bytes)};
  try {
    const auto control = take<mlx5_wqe_ctrl_seg>(bytes);
    const std::uint32_t header = be32toh(control.opmod_idx_opcode);
    wqe.opcode = static_cast<std::uint8_t>(header);
    wqe.signalled = (control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0;
    wqe.solicited = (control.fm_ce_se & MLX5_WQE_CTRL_SOLICITED) != 0;
    wqe.fenced = (control.fm_ce_se & MLX5_WQE_CTRL_FENCE) != 0;
    wqe.immediate = control.imm;
    const std::size_t size = size_of(control);
    // The bits above the position are the opcode's modifier, and we know none.
    require(header >> 8U == position && be32toh(control.qpn_ds) >> 8U == qp_number);
    require(size >= sizeof control && size - sizeof control <= bytes.size());
    bytes = bytes.first(size - sizeof control);
    if (type == IBV_QPT_XRC_SEND) wqe.srq_number = be32toh(take<XrcSegment>(bytes).srq_number);
    if (type == IBV_QPT_UD && wqe.opcode != MLX5_OPCODE_NOP) wqe.address = take<mlx5_wqe_av>(bytes);
    take_body(bytes, wqe);
  } catch (const std::invalid_argument&) {
    wqe.malformed = true;
  }
  return wqe;
}

std::vector<Segment> parse_receive_wqe(std::span<const std::byte> bytes) {
  std::vector<Segment> segments;
  while (!bytes.empty()) {
    const Segment segment = take_segment(bytes);
    if (segment.key == MLX5_INVALID_LKEY) break;
    segments.push_back(segment);
  }
  return segments;
}

}  // namespace perf_shim::nic
