#include "perf_shim/backend/mlx5/backend.hpp"

#include <atomic>

#include "perf_shim/backend/mlx5/gate_pool.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::mlx5 {
namespace {

// CQE numbers wrap. If hand-overs went on past a WAIT that is held up, as behind a SEND without a
// receive, it would come to wait for a CQE of the next lap.
class Pauses {
 public:
  void begin() { ++paused_qps_; }
  void end() { --paused_qps_; }

  bool admit_hand_over() {
    constexpr std::uint32_t most_past_a_pause = 4096;
    if (paused_qps_ == 0) hand_overs_ = 0;
    if (hand_overs_ >= most_past_a_pause) return false;
    ++hand_overs_;
    return true;
  }

 private:
  std::atomic<std::uint32_t> paused_qps_{0};
  std::atomic<std::uint32_t> hand_overs_{0};  // since there was none
};

struct Pools {
  GatePool gates;
  GatePool timers;
  Pauses pauses;
};

class Mlx5Sender final : public Sender {
 public:
  Mlx5Sender(ibv_qp* qp, PostSend post_send, std::uint32_t silent_cq_number, const WqeTimes& times,
             Pools* pools)
      : Sender(qp, post_send),
        raw_(qp),
        yield_(wait_wqe(qp->qp_num, silent_cq_number, already_arrived, 0)),
        times_(times),
        pools_(pools) {}

  void post(Batch& batch) override {
    std::size_t begin = 0;
    for (std::size_t index = 0; index < batch.size; ++index) {
      const Gap gap = batch.gaps[index];
      if (gap.wqes() == 0) continue;
      post_accepted(batch, std::exchange(begin, index), index);
      // Only the first of a batch can follow a memory window operation.
      const std::uint8_t fence = index == 0 ? small_fence : 0;
      const std::uint64_t first_wr_id = batch.wrs[index].wr_id - gap.wqes();
      if (gap.timer_ticks > 0) {
        raw_.post(timer_->timer_for(qp()->qp_num, gap.timer_ticks, fence), first_wr_id);
      } else {
        yield_.control.fm_ce_se = fence;
        raw_.post(yield_, first_wr_id, gap.waits);
      }
    }
    post_accepted(batch, begin, batch.size);
  }

  void call_through(const ibv_qp_ex& calls) override { raw_.call_through(calls); }

  [[nodiscard]] WqeTimes wqe_times() const override { return times_; }
  [[nodiscard]] bool can_hand_over() const override { return pools_ != nullptr && !gate_; }

  std::optional<GateTicket> post_enable(std::uint64_t wr_id) override {
    if (!pools_->pauses.admit_hand_over()) return std::nullopt;
    gate_ = pools_->gates.take();
    if (!gate_) return std::nullopt;
    const GateTicket ticket = gate_->close();
    if (raw_.post(gate_->enable_from(qp()->qp_num), wr_id) == 0) return ticket;
    open_gate();
    return_gate();
    return std::nullopt;
  }

  void post_pause(const GateTicket& ticket, std::uint64_t wr_id) override {
    if (!std::exchange(is_paused_, true)) pools_->pauses.begin();
    raw_.post(wait_wqe(qp()->qp_num, ticket.cq_number, ticket.cqe_index, small_fence), wr_id);
  }

  void end_pause() override {
    if (std::exchange(is_paused_, false)) pools_->pauses.end();
  }

  void open_gate() override {
    if (gate_) gate_->open();
  }

  void return_gate() override {
    if (gate_) pools_->gates.give_back(std::move(gate_));
  }

  std::optional<std::uint32_t> take_timer() override {
    if (!timer_ && pools_ != nullptr) timer_ = pools_->timers.take();
    if (!timer_) return std::nullopt;
    const std::uint32_t room = timer_->room();
    return timer_->is_broken() ? std::nullopt : std::optional(room);
  }

  void watch_timer(std::int64_t now_ns) override {
    if (timer_) timer_->open_if_broken(now_ns);
  }

  void return_timer() override {
    if (!timer_) return;
    timer_->open();  // for the ticks of ENABLEs that were flushed
    pools_->timers.give_back(std::move(timer_));
  }

 private:
  RawPoster raw_;
  ControlWqe yield_;
  WqeTimes times_;
  Pools* pools_;  // null without ENABLE
  std::unique_ptr<Gate> gate_;
  std::unique_ptr<Gate> timer_;
  bool is_paused_ = false;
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
                                        capabilities_.enable ? &pools_ : nullptr);
  }

  void prepare_hand_over() override {
    fill(pools_.gates, Gate::hand_over_ticks, "QPs will be paused in software: ");
  }

  void prepare_timers() override {
    fill(pools_.timers, Gap::ticks_per_timer, "pieces will be spaced by 0_WAITs alone: ");
  }

 private:
  void fill(GatePool& pool, std::uint32_t capacity_ticks, const char* consequence) try {
    if (!capabilities_.enable) return;
    pool.fill(silent_cq_.get()->context, capabilities_.create_flags, capacity_ticks);
  } catch (const std::exception& error) {
    warn({consequence, error.what()});
  }

  Capabilities capabilities_;
  // Never gets a CQE. On a gate's CQ, a constant index would become a future one after 2^23.
  PrivateCq silent_cq_;
  Pools pools_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(ibv_context* context, const Capabilities& capabilities) {
  return std::make_unique<Mlx5Backend>(context, capabilities);
}

}  // namespace perf_shim::mlx5
