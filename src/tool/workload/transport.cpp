#include "transport.hpp"

#include <endian.h>

namespace perf_shim::ab {
namespace {

class PlainTransport final : public Transport {
 public:
  PlainTransport(Endpoint& endpoint, const Tenant& tenant)
      : endpoint_(endpoint), tenant_(tenant), sge_(endpoint.buffer.sge(0, tenant.message_bytes)) {
    while (endpoint.qps.size() < tenant.qps) endpoint.add_qp(tenant.depth);
  }

  void post(std::uint32_t qp, bool signalled) override {
    if (list_.empty()) {
      list_.assign(tenant_.list, make_request(endpoint_, tenant_.opcode, sge_));
      for (std::size_t index = 1; index < list_.size(); ++index)
        list_[index - 1].next = &list_[index];
    }
    list_.back().send_flags = signalled ? IBV_SEND_SIGNALED : 0;
    list_.back().wr_id = qp;
    post_or_throw(endpoint_.qps[qp].get(), list_.front());
  }

  bool poll(std::vector<std::uint32_t>& completed) override {
    std::array<ibv_wc, poll_batch> storage;
    const auto completions = poll_some(endpoint_.cq.get(), storage);
    for (const ibv_wc& wc : completions) completed.push_back(static_cast<std::uint32_t>(wc.wr_id));
    return completions.size() == storage.size();
  }

 private:
  Endpoint& endpoint_;
  Tenant tenant_;
  ibv_sge sge_;
  std::vector<ibv_send_wr> list_;  // made once the far end is known
};

}  // namespace

std::unique_ptr<Transport> make_plain_transport(Endpoint& endpoint, const Tenant& tenant) {
  return std::make_unique<PlainTransport>(endpoint, tenant);
}

std::span<const ibv_wc> poll_some(ibv_cq* cq, std::array<ibv_wc, poll_batch>& storage) {
  const int count = ibv_poll_cq(cq, poll_batch, storage.data());
  if (count < 0) throw std::runtime_error("polling failed");
  const auto completions = std::span(storage).first(static_cast<std::size_t>(count));
  for (const ibv_wc& wc : completions) {
    if (wc.status != IBV_WC_SUCCESS) {
      throw std::runtime_error(std::string("a request failed: ") + ibv_wc_status_str(wc.status));
    }
  }
  return completions;
}

ibv_send_wr make_request(const Endpoint& endpoint, Opcode opcode, ibv_sge& sge) {
  constexpr std::array verbs_opcodes{IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                     IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND};  // by Opcode
  const std::uint64_t offset = sge.addr - endpoint.buffer.address();
  return {.sg_list = &sge,
          .num_sge = 1,
          .opcode = verbs_opcodes[static_cast<std::size_t>(opcode)],
          .imm_data = htobe32(static_cast<std::uint32_t>(endpoint.buffer.region->length)),
          .wr = {.rdma = {endpoint.remote_address + offset, endpoint.remote_key}}};
}

void post_or_throw(ibv_qp* qp, ibv_send_wr& wr) {
  ibv_send_wr* bad_wr = nullptr;
  if (const int error = ibv_post_send(qp, &wr, &bad_wr))
    throw std::runtime_error("cannot post: " + error_text(error));
}

}  // namespace perf_shim::ab
