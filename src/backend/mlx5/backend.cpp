#include "perf_shim/backend/mlx5/backend.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

#include "perf_shim/backend/mlx5/gate.hpp"
#include "perf_shim/base/lock.hpp"
#include "perf_shim/log/warning.hpp"
#include "perf_shim/provider/library.hpp"

namespace perf_shim::mlx5 {
namespace {

// Each hand-over has a gate to itself. On a shared gate, an ENABLE that ran late could move the
// helper's index backwards.
class GatePool {
 public:
  void fill(ibv_context* context, std::uint32_t create_flags) {
    constexpr int gate_count = 4;
    pd_ = own(real_verbs().alloc_pd(context), "cannot allocate a PD");
    for (int made = 0; made < gate_count; ++made) {
      auto gate = std::make_unique<Gate>(pd_.get(), create_flags);
      const std::lock_guard guard(lock_);
      free_.reserve(gate_count);
      free_.push_back(std::move(gate));
    }
  }

  std::unique_ptr<Gate> take() {
    const std::lock_guard guard(lock_);
    const auto usable = std::ranges::find_if(free_, [](auto& gate) { return gate->is_usable(); });
    if (usable == free_.end()) return nullptr;
    auto gate = std::move(*usable);
    free_.erase(usable);
    return gate;
  }

  void give_back(std::unique_ptr<Gate> gate) {
    const std::lock_guard guard(lock_);
    free_.push_back(std::move(gate));
  }

 private:
  Owned<ibv_pd> pd_;
  Lock lock_;
  std::vector<std::unique_ptr<Gate>> free_;
};

class Mlx5Sender final : public Sender {
 public:
  Mlx5Sender(ibv_qp* qp, PostSend post_send, std::uint32_t silent_cq_number, const WqeTimes& times,
             GatePool* gates)
      : Sender(qp, post_send),
        raw_(qp),
        yield_(wait_wqe(qp->qp_num, silent_cq_number, already_arrived, 0)),
        times_(times),
        gates_(gates) {}

  void post(Batch& batch) override {
    std::size_t begin = 0;
    for (std::size_t index = 0; index < batch.size; ++index) {
      const std::uint32_t waits = batch.waits_before[index];
      if (waits == 0) continue;
      post_accepted(batch, std::exchange(begin, index), index);
      // Only the first of a batch can follow a memory window operation.
      yield_.control.fm_ce_se = index == 0 ? small_fence : 0;
      raw_.post(yield_, batch.wrs[index].wr_id - waits, waits);
    }
    post_accepted(batch, begin, batch.size);
  }

  void call_through(const ibv_qp_ex& calls) override { raw_.call_through(calls); }

  [[nodiscard]] WqeTimes wqe_times() const override { return times_; }
  [[nodiscard]] bool can_hand_over() const override { return gates_ != nullptr && !gate_; }

  std::optional<GateTicket> post_enable(std::uint64_t wr_id) override {
    gate_ = gates_->take();
    if (!gate_) return std::nullopt;
    const GateTicket ticket = gate_->close();
    if (raw_.post(gate_->enable_from(qp()->qp_num), wr_id) == 0) return ticket;
    open_gate();
    return_gate();
    return std::nullopt;
  }

  void post_pause(const GateTicket& ticket, std::uint64_t wr_id) override {
    raw_.post(wait_wqe(qp()->qp_num, ticket.cq_number, ticket.cqe_index, small_fence), wr_id);
  }

  void open_gate() override {
    if (gate_) gate_->open();
  }

  void return_gate() override {
    if (gate_) gates_->give_back(std::move(gate_));
  }

 private:
  RawPoster raw_;
  ControlWqe yield_;
  WqeTimes times_;
  GatePool* gates_;
  std::unique_ptr<Gate> gate_;
};

class Mlx5Backend final : public Backend {
 public:
  Mlx5Backend(ibv_context* context, Capabilities capabilities)
      : capabilities_(std::move(capabilities)), silent_cq_(context) {}

  [[nodiscard]] std::string_view name() const override { return "mlx5"; }
  [[nodiscard]] std::uint32_t extra_slots() const override { return 256; }

  ibv_qp* create_qp(QpRequest& request) override {
    return create_raw_qp(request, capabilities_.create_flags);
  }

  std::unique_ptr<Sender> make_sender(ibv_qp* qp, PostSend post_send) override {
    return std::make_unique<Mlx5Sender>(qp, post_send, silent_cq_.number(), capabilities_.times,
                                        capabilities_.enable ? &gates_ : nullptr);
  }

  void prepare_hand_over() override try {
    if (!capabilities_.enable || std::exchange(gates_requested_, true)) return;
    gates_.fill(silent_cq_.get()->context, capabilities_.create_flags);
  } catch (const std::exception& error) {
    warn({"QPs will be paused in software: ", error.what()});
  }

 private:
  Capabilities capabilities_;
  // Never gets a CQE. On a gate's CQ, a constant index would become a future one after 2^23.
  PrivateCq silent_cq_;
  GatePool gates_;
  bool gates_requested_ = false;
};

}  // namespace

std::unique_ptr<Backend> make_backend(ibv_context* context, const Capabilities& capabilities) {
  return std::make_unique<Mlx5Backend>(context, capabilities);
}

}  // namespace perf_shim::mlx5
