#include "endpoint.hpp"

#include <algorithm>

#include "emulator/distance.hpp"
#include "perf_shim/backend/mlx5/raw_queue.hpp"

namespace perf_shim::ab {

Endpoint::Endpoint(const std::string& device, int gid_index, std::uint64_t buffer_bytes,
                   bool with_channel, int cq_entries)
    : host(device, gid_index),
      buffer(host, buffer_bytes),
      channel(with_channel ? rig::own(ibv_create_comp_channel(host.context.get())) : nullptr),
      cq(host.make_cq(cq_entries, channel.get())) {}

void Endpoint::add_qp(std::uint32_t depth, std::uint32_t receives, CreateQp create_qp) {
  ibv_qp_init_attr attributes{.send_cq = cq.get(),
                              .recv_cq = cq.get(),
                              .cap = {depth, receives, 1, 1, 0},
                              .qp_type = IBV_QPT_RC};
  qps.push_back(rig::own(create_qp(host.pd.get(), &attributes)));
}

void Endpoint::add_raw_qp(std::uint32_t depth) {
  if (real_mlx5dv().is_supported == nullptr || !real_mlx5dv().is_supported(host.context->device)) {
    throw std::runtime_error("the paper's policy needs an mlx5 device");
  }
  QpRequest request{.attributes = {.send_cq = cq.get(),
                                   .recv_cq = cq.get(),
                                   .cap = {depth, 1, 1, 1, 0},
                                   .qp_type = IBV_QPT_RC,
                                   .comp_mask = IBV_QP_INIT_ATTR_PD,
                                   .pd = host.pd.get()}};
  qps.push_back(rig::own(mlx5::create_raw_qp(request, 0)));
}

nlohmann::json Endpoint::describe() const {
  nlohmann::json description{{"version", protocol_version},      {"lid", host.address.dlid},
                             {"gid", host.address.grh.dgid.raw}, {"mtu", host.port.active_mtu},
                             {"address", buffer.address()},      {"bytes", buffer.region->length},
                             {"key", buffer.region->rkey}};
  description["qps"] = nlohmann::json::array();
  for (const auto& qp : qps) description["qps"].push_back(qp->qp_num);
  return description;
}

void Endpoint::connect(const nlohmann::json& other, const std::vector<std::uint32_t>& distances,
                       const std::vector<std::uint32_t>& hosts) {
  remote_address = other.at("address");
  remote_key = other.at("key");
  ibv_ah_attr address = host.address;
  address.dlid = other.at("lid");
  other.at("gid").get_to(address.grh.dgid.raw);
  const ibv_mtu mtu = std::min(host.port.active_mtu, other.at("mtu").get<ibv_mtu>());
  for (std::size_t index = 0; index < qps.size(); ++index) {
    if (!distances.empty()) {
      const auto peer = distances.begin() + static_cast<std::ptrdiff_t>(index % distances.size());
      const auto twin = static_cast<std::uint32_t>(std::count(distances.begin(), peer, *peer));
      address.dlid = nic::lid_at(*peer, twin);
    }
    if (!hosts.empty())
      std::ranges::copy(nic::address_of_host(hosts[index % hosts.size()]),
                        std::begin(address.grh.dgid.raw));
    rig::connect(qps[index].get(), other.at("qps").at(index), address, 16, mtu);
  }
}

void Endpoint::take_event_and_rearm() const {
  ibv_cq* source = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(channel.get(), &source, &context) != 0) return;
  ibv_ack_cq_events(source, 1);
  ibv_req_notify_cq(source, 0);
}

}  // namespace perf_shim::ab
