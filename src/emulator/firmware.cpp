#include "firmware.hpp"

#include <endian.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include <array>

#include "profile.hpp"

namespace perf_shim::nic {
namespace {

struct QueryHeader {
  __be16 opcode;
  std::array<__be16, 2> reserved;
  __be16 modifier;
};

// Only its beginning: the rest is zero. Bits are counted from the top of the first byte.
struct Reply {
  void set(std::size_t bit, bool value) {
    if (value) bytes.at(bit / 8) |= static_cast<std::uint8_t>(0x80U >> bit % 8);
  }
  void set_field(std::size_t first_bit, std::size_t bits, std::uint32_t value) {
    for (std::size_t index = 0; index < bits; ++index)
      set(first_bit + index, (value >> (bits - 1 - index) & 1U) != 0);
  }
  std::array<std::uint8_t, 128> bytes{};
};

}  // namespace

void answer_capability_query(const Features& features, const Command& command) {
  constexpr std::uint16_t query_hca_cap = 0x100;
  constexpr std::uint16_t current_general_caps = 1;
  constexpr std::size_t caps_bit = 128;
  constexpr std::size_t qp_data_in_order_bit = caps_bit + 98;
  constexpr std::size_t num_lag_ports_bit = caps_bit + 636;
  constexpr std::size_t ooo_all_rc_bit = caps_bit + 820;

  const auto query = command.in<QueryHeader>(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN);
  if ((!features.data_in_order && !features.ooo_dp && !features.bond) ||
      be16toh(query.opcode) != query_hca_cap || be16toh(query.modifier) != current_general_caps) {
    refuse(EPROTONOSUPPORT);
  }
  Reply reply;
  reply.set(qp_data_in_order_bit, features.data_in_order);
  reply.set_field(num_lag_ports_bit, 4, features.bond ? bond_links : 0);
  reply.set(ooo_all_rc_bit, features.ooo_dp);
  command.out(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, reply);
}

void answer_qp_query(const Features& features, const Qp& qp, const Command& command) {
  constexpr std::uint16_t query_qp = 0x50b;
  constexpr std::size_t qp_context_bit = 192;
  constexpr std::size_t data_in_order_bit = qp_context_bit + 90;

  if (be16toh(command.in<QueryHeader>(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN).opcode) != query_qp) {
    refuse(EPROTONOSUPPORT);
  }
  Reply reply;
  reply.set(data_in_order_bit, features.data_in_order && !qp.places_out_of_order);
  command.out(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT, reply);
}

}  // namespace perf_shim::nic
