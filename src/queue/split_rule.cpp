#include "perf_shim/queue/split_rule.hpp"

#include <endian.h>

#include "perf_shim/queue/request.hpp"

namespace perf_shim {
namespace {

// NCCL's own limits.
constexpr std::uint64_t nccl_qps_per_connection = 128;
constexpr std::uint64_t nccl_request_slots = 256;

bool reads_length(Client client) {
  return client == Client::nccl_by_id || client == Client::uccl || client == Client::libfabric;
}

}  // namespace

bool SplitRule::admits(const ibv_send_wr& wr, std::uint64_t length, std::uint64_t earlier_requests,
                       Counters& counters) {
  const bool has_immediate = wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (has_immediate && client_ == Client::nccl) follow_nccl(wr, length, earlier_requests);
  const std::optional<Unsplit> objection = objection_to(wr);

  if (objection) {
    counters.count_unsplit(*objection, length);
  } else if (has_immediate && reads_length(client_)) {
    ++counters.misreported_requests;
  }
  return !objection;
}

std::optional<Unsplit> SplitRule::objection_to(const ibv_send_wr& wr) const {
  if (wr.opcode != IBV_WR_RDMA_READ && wr.opcode != IBV_WR_RDMA_WRITE &&
      wr.opcode != IBV_WR_RDMA_WRITE_WITH_IMM) {
    return Unsplit::send;
  }
  if (in_order_was_promised[direction_of(wr)].load(std::memory_order_relaxed))
    return Unsplit::in_order;
  if (wr.opcode != IBV_WR_RDMA_WRITE_WITH_IMM) return std::nullopt;
  if (is_out_of_order_) return Unsplit::out_of_order;
  if (setting_ == SplitImmediate::yes) return std::nullopt;
  if (setting_ == SplitImmediate::no) return Unsplit::immediate_by_setting;
  if (client_ == Client::gloo || (client_ == Client::nccl && has_shown_sizes_)) return std::nullopt;
  if (client_ == Client::nccl_by_id) return Unsplit::immediate_of_nccl_by_id;
  if (client_ == Client::unknown || client_ == Client::nccl) return Unsplit::immediate;
  return Unsplit::immediate_of_plugin;
}

// NCCL can also be told to match by ID in ways that its environment does not show. Its immediate is
// then a big-endian count of messages, in place of the message's size.
void SplitRule::follow_nccl(const ibv_send_wr& wr, std::uint64_t length,
                            std::uint64_t earlier_requests) {
  // A message may be spread over several QPs, and older releases send its size in host order.
  const auto is_size = [&](std::uint64_t number) {
    return number >= length && number <= 2 * nccl_qps_per_connection * length;
  };
  const std::uint64_t count = be32toh(wr.imm_data);
  const bool may_be_id = count % nccl_request_slots == wr.wr_id % nccl_request_slots &&
                         count / nccl_qps_per_connection <= earlier_requests;
  if (!is_size(count) && !is_size(wr.imm_data)) {
    client_ = may_be_id ? Client::nccl_by_id : Client::unknown;
  }
  has_shown_sizes_ |= !may_be_id;
}

}  // namespace perf_shim
