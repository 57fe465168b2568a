// How a tenant's messages reach the provider: as they are, or through one of the baselines.
#pragma once

#include <limits>
#include <memory>
#include <vector>

#include "endpoint.hpp"
#include "perf_shim/base/posix.hpp"

namespace perf_shim::ab {

class Transport : Pinned {
 public:
  virtual ~Transport() = default;

  // One list of messages, of which at most the last is signalled.
  virtual void post(std::uint32_t qp, bool signalled) = 0;

  // Adds the QP of each signalled list that has completed. Returns whether more may be waiting.
  virtual bool poll(std::vector<std::uint32_t>& completed) = 0;

  // A poll that is expected to find nothing. Returns whether it has found something after all.
  virtual bool poll_idly(ibv_cq* cq) { return ibv_poll_cq(cq, 0, nullptr) > 0; }
  // When it next has something to do without a completion.
  [[nodiscard]] virtual std::int64_t due_ns() const {
    return std::numeric_limits<std::int64_t>::max();
  }
};

// Each creates the endpoint's QPs.
std::unique_ptr<Transport> make_plain_transport(Endpoint& endpoint, const Tenant& tenant);
std::unique_ptr<Transport> make_nccl_transport(Endpoint& endpoint, const Tenant& tenant);
std::unique_ptr<Transport> make_paper_transport(Endpoint& endpoint, const Ticket& ticket);
std::unique_ptr<Transport> make_justitia_transport(Endpoint& endpoint, const Ticket& ticket);

// This one makes connections of its own.
std::unique_ptr<Transport> make_ucx_transport(Endpoint& endpoint, const Ticket& ticket);

inline constexpr int poll_batch = 16;

// Throws on a failed completion.
std::span<const ibv_wc> poll_some(ibv_cq* cq, std::array<ibv_wc, poll_batch>& storage);

// An immediate is the size of the whole message, big-endian.
ibv_send_wr make_request(const Endpoint& endpoint, Opcode opcode, ibv_sge& sge);
void post_or_throw(ibv_qp* qp, ibv_send_wr& wr);

}  // namespace perf_shim::ab
