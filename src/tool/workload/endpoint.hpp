#pragma once

#include <memory>
#include <vector>

#include "tool/rig/rig.hpp"
#include "tool/runner/ticket.hpp"

namespace perf_shim::ab {

inline constexpr int protocol_version = 1;  // of the descriptions that two ends exchange

// One end of a tenant's connections: its QPs, their CQ and one buffer. Throws.
struct Endpoint {
  using CreateQp = decltype(&ibv_create_qp);

  Endpoint(const std::string& device, int gid_index, std::uint64_t buffer_bytes, bool with_channel,
           int cq_entries);

  void add_qp(std::uint32_t depth, std::uint32_t receives = 1, CreateQp create_qp = ibv_create_qp);
  void add_raw_qp(std::uint32_t depth);  // takes WAITs

  // What the other end needs to know, and the reverse. Only the emulated NIC has distances, and
  // hosts.
  [[nodiscard]] nlohmann::json describe() const;
  void connect(const nlohmann::json& other, const std::vector<std::uint32_t>& distances = {},
               const std::vector<std::uint32_t>& hosts = {});

  // Once the channel is readable.
  void take_event_and_rearm() const;

  rig::Host host;
  rig::Buffer buffer;
  rig::Owned<ibv_comp_channel> channel;
  rig::Owned<ibv_cq> cq;
  std::vector<rig::Owned<ibv_qp>> qps;
  std::uint64_t remote_address = 0;
  std::uint32_t remote_key = 0;
};

}  // namespace perf_shim::ab
