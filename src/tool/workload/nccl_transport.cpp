// Makes its QPs and posts as NCCL's own transport does on RoCE. The shim knows nothing of this
// program, so it treats these QPs as it would NCCL's, or fails to for the same reasons.
#include <dlfcn.h>

#include <map>

#include "tool/nccl/variables.hpp"
#include "transport.hpp"

namespace perf_shim::ab {
namespace {

// The complaint is NCCL's, word for word: the shim knows NCCL's loader by it.
Endpoint::CreateQp look_up_create_qp() {
  void* library = dlopen("libibverbs.so.1", RTLD_NOW);
  if (library == nullptr) throw std::runtime_error("Failed to open libibverbs.so[.1]");
  void* function = dlvsym(library, "ibv_create_qp", "IBVERBS_1.1");
  if (function == nullptr) throw std::runtime_error("libibverbs has no ibv_create_qp");
  return reinterpret_cast<Endpoint::CreateQp>(function);
}

bool sends_immediate_apart(const Tenant& tenant) {
  const nccl::Variables variables;
  return tenant.opcode == Opcode::write_imm && variables.sends_immediate_apart() &&
         std::cmp_greater(tenant.message_bytes, variables.number("NCCL_IB_AR_THRESHOLD", 8192));
}

class NcclTransport final : public Transport {
 public:
  NcclTransport(Endpoint& endpoint, const Tenant& tenant)
      : endpoint_(endpoint),
        opcode_(tenant.opcode),
        sends_immediate_apart_(sends_immediate_apart(tenant)),
        sge_(endpoint.buffer.sge(0, tenant.message_bytes)),
        posted_(tenant.qps) {
    const Endpoint::CreateQp create_qp = look_up_create_qp();
    const std::uint32_t requests = tenant.depth * (sends_immediate_apart_ ? 2 : 1);
    for (std::uint32_t index = 0; index < tenant.qps; ++index) {
      endpoint.add_qp(std::max(2 * request_slots, requests), 1, create_qp);
      indexes_[endpoint.qps.back()->qp_num] = index;
    }
  }

  void post(std::uint32_t qp, bool signalled) override {
    ibv_send_wr last = make_request(endpoint_, opcode_, sge_);
    last.wr_id = posted_[qp]++ % request_slots;
    last.send_flags = signalled ? IBV_SEND_SIGNALED : 0;
    if (!sends_immediate_apart_) return post_or_throw(endpoint_.qps[qp].get(), last);

    ibv_send_wr data = make_request(endpoint_, Opcode::write, sge_);
    data.wr_id = last.wr_id;
    data.next = &last;
    last.num_sge = 0;
    post_or_throw(endpoint_.qps[qp].get(), data);
  }

  bool poll(std::vector<std::uint32_t>& completed) override {
    std::array<ibv_wc, poll_batch> storage;
    const auto completions = poll_some(endpoint_.cq.get(), storage);
    for (const ibv_wc& wc : completions) completed.push_back(indexes_.at(wc.qp_num));
    return completions.size() == storage.size();
  }

 private:
  static constexpr std::uint32_t request_slots = 256;

  Endpoint& endpoint_;
  Opcode opcode_;
  bool sends_immediate_apart_;
  ibv_sge sge_;
  std::vector<std::uint64_t> posted_;               // by QP
  std::map<std::uint32_t, std::uint32_t> indexes_;  // by QP number
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(Endpoint& endpoint, const Tenant& tenant) {
  return std::make_unique<NcclTransport>(endpoint, tenant);
}

}  // namespace perf_shim::ab
