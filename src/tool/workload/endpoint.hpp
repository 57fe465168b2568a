#pragma once

#include <memory>
#include <vector>

#include "perf_shim/base/posix.hpp"
#include "tool/rig/rig.hpp"
#include "tool/runner/ticket.hpp"

namespace perf_shim::ab {

// One end of a tenant's connections: its QPs, their CQ and one buffer. Throws.
struct Endpoint {
  Endpoint(const std::string& device, int gid_index, std::uint64_t buffer_bytes, bool with_channel,
           int cq_entries);

  void add_qp(std::uint32_t depth);
  void add_raw_qp(std::uint32_t depth);  // takes WAITs

  // What the other end needs to know, and the reverse.
  [[nodiscard]] nlohmann::json describe() const;
  void connect(const nlohmann::json& other, std::uint32_t distance);

  rig::Host host;
  rig::Buffer buffer;
  rig::Owned<ibv_comp_channel> channel;
  rig::Owned<ibv_cq> cq;
  std::vector<rig::Owned<ibv_qp>> qps;
  std::uint64_t remote_address = 0;
  std::uint32_t remote_key = 0;
};

// Keeps the far end of an Endpoint alive: in this process, or in a server's.
class Peer {
 public:
  Peer(Endpoint& near, const Ticket& ticket);

 private:
  std::unique_ptr<Endpoint> own_far_end_;
  Descriptor server_;
};

// Gives a far end to each tenant that connects to `ticket.peer`.
[[noreturn]] void serve_far_ends(const Ticket& ticket);

}  // namespace perf_shim::ab
