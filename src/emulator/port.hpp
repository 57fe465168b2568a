#pragma once

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace perf_shim::nic {

enum class LinkLayer : std::uint8_t { infiniband, infiniband_grh, roce };

inline constexpr std::array<std::pair<std::string_view, LinkLayer>, 3> link_layer_names{{
    {"infiniband", LinkLayer::infiniband},
    {"infiniband-grh", LinkLayer::infiniband_grh},
    {"roce", LinkLayer::roce},
}};

// What the port reports. For a bond, that is one of its links.
struct Wire {
  double gbps = 100;  // 2.5, 25, 100 or 400
  std::uint32_t mtu_bytes = 4096;
  std::size_t hosts = 0;  // of the modelled fabric
};

// The NIC's one port: its addresses, and which addresses lead back to it.
class Port {
 public:
  struct Gid {
    std::array<std::uint8_t, 16> bytes{};  // all zero in an unused entry
    bool is_roce_v2 = false;
  };

  Port(LinkLayer link_layer, Wire wire, std::uint64_t node_guid);

  [[nodiscard]] std::uint64_t node_guid() const { return node_guid_; }
  [[nodiscard]] bool is_roce() const { return link_layer_ == LinkLayer::roce; }
  [[nodiscard]] const std::vector<Gid>& gids() const { return gids_; }
  [[nodiscard]] ib_uverbs_query_port_resp attributes() const;

  // How many idle round trips away the address is, or zero if nobody there would answer. Throws the
  // kernel's error for an address that it would refuse.
  [[nodiscard]] std::uint32_t distance_to(const ib_uverbs_qp_dest& address) const;

 private:
  LinkLayer link_layer_;
  Wire wire_;
  std::uint64_t node_guid_;
  std::vector<Gid> gids_;
};

}  // namespace perf_shim::nic
