#include "port.hpp"

#include <endian.h>
#include <rdma/ib_user_ioctl_verbs.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "command.hpp"
#include "distance.hpp"
#include "objects.hpp"

namespace perf_shim::nic {
namespace {

constexpr std::size_t roce_gid_entries = 8;

bool is_unused(const Port::Gid& gid) { return gid.bytes == Port::Gid().bytes; }

}  // namespace

// As on a ConnectX, each address of a RoCE port has an entry for either version, and the rest of
// the table is unused. The IPv4 address is one that is reserved for documentation.
Port::Port(LinkLayer link_layer, Wire wire, std::uint64_t node_guid)
    : link_layer_(link_layer), wire_(wire), node_guid_(node_guid) {
  std::array<std::uint8_t, 16> link_local{0xfe, 0x80};
  const std::uint64_t interface_id = htobe64(node_guid);
  std::memcpy(&link_local[8], &interface_id, sizeof interface_id);
  gids_ = {{link_local}};
  if (!is_roce()) return;
  constexpr std::array<std::uint8_t, 16> ipv4{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 192, 0, 2, 1};
  gids_ = {{link_local, false}, {link_local, true}, {ipv4, false}, {ipv4, true}};
  gids_.resize(roce_gid_entries);
}

ib_uverbs_query_port_resp Port::attributes() const {
  constexpr std::uint8_t one_lane = 1;
  constexpr std::uint8_t four_lanes = 2;
  constexpr std::uint8_t at_2500_mbps = 1;
  constexpr std::uint8_t at_25_gbps = 32;
  constexpr std::uint8_t at_100_gbps = 128;
  constexpr std::uint8_t link_up = 5;
  ib_uverbs_query_port_resp port{
      .max_msg_sz = max_message_bytes,
      .gid_tbl_len = static_cast<std::uint32_t>(gids_.size()),
      .pkey_tbl_len = 1,
      .state = IBV_PORT_ACTIVE,
      .max_mtu = IBV_MTU_4096,
      .active_mtu = static_cast<std::uint8_t>(std::countr_zero(wire_.mtu_bytes / 128)),
      .max_vl_num = 1,
      .active_width = wire_.gbps < 100 ? one_lane : four_lanes,
      .active_speed = wire_.gbps > 100 ? at_100_gbps : at_25_gbps,
      .phys_state = link_up};
  if (wire_.gbps < 25) port.active_speed = at_2500_mbps;
  if (is_roce()) {
    port.link_layer = IBV_LINK_LAYER_ETHERNET;
    port.port_cap_flags = IBV_PORT_IP_BASED_GIDS;
  } else {
    port.link_layer = IBV_LINK_LAYER_INFINIBAND;
    port.lid = port.sm_lid = port_lid;
  }
  if (link_layer_ == LinkLayer::infiniband_grh) port.flags = IB_UVERBS_QPF_GRH_REQUIRED;
  return port;
}

std::uint32_t Port::distance_to(const ib_uverbs_qp_dest& address) const {
  if (address.is_global == 0) {
    if (link_layer_ != LinkLayer::infiniband) refuse(EINVAL);
    return distance_of(address.dlid);
  }
  if (address.sgid_index >= gids_.size() || is_unused(gids_[address.sgid_index])) refuse(EINVAL);
  const bool is_ours = std::ranges::any_of(gids_, [&](const Gid& gid) {
    return !is_unused(gid) && std::ranges::equal(gid.bytes, address.dgid);
  });
  if (!is_roce()) return is_ours ? distance_of(address.dlid) : 0;
  if (!is_ours && host_at(address.dgid).value_or(~0U) >= wire_.hosts)
    refuse(ETIMEDOUT);  // the kernel has waited in vain for its MAC address
  return 1;
}

}  // namespace perf_shim::nic
