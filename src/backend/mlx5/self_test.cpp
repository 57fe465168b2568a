#include "perf_shim/backend/mlx5/self_test.hpp"

#include <functional>
#include <stdexcept>

#include "perf_shim/backend/mlx5/create_flags.hpp"
#include "perf_shim/backend/mlx5/gate.hpp"
#include "perf_shim/backend/provider.hpp"
#include "perf_shim/base/clock.hpp"

namespace perf_shim::mlx5 {
namespace {

constexpr std::int64_t completion_timeout_ns = 2_s;
constexpr std::int64_t silence_ns = 200_us;  // a hundred round trips
// For a whole trial: libmlx5 frees no slot, as it never polls the CQ.
constexpr std::uint32_t witness_depth = 64;

void require(bool passed, const std::string& failure) {
  if (!passed) throw std::runtime_error(failure);
}

void post(Loopback& queue, const ControlWqe& wqe) {
  require(queue.post(wqe) == 0, "libmlx5 refused a raw WQE");
}

class Trial {
 public:
  Trial(ibv_pd* pd, std::uint32_t create_flags, const Pause& pause,
        std::vector<std::string>& passed_steps)
      : pd_(pd),
        create_flags_(create_flags),
        pause_(pause),
        witness_(pd, create_flags, witness_depth),
        passed_(passed_steps) {}

  void test_wait() {
    Loopback feeder(pd_, create_flags_);
    Loopback waiter(pd_, create_flags_);
    const auto wait_for_cqe = [&](std::uint32_t index) {
      post(waiter, wait_wqe(waiter.number(), feeder.cq().number(), index, 0));
      post(waiter, nop_wqe(waiter.number()));
    };
    const auto expect_held = [&] {
      give_device_time();
      const auto entry = waiter.cq().pop();
      require(!entry, "a WAIT did not hold its QP");
    };

    post(waiter, nop_wqe(waiter.number()));
    expect_success(waiter, "a raw NOP");
    wait_for_cqe(already_arrived);
    expect_success(waiter, "a 0_WAIT");

    wait_for_cqe(0);
    expect_held();
    run_nop(feeder);
    expect_success(waiter, "a WAIT for the first CQE");

    wait_for_cqe(2);
    run_nop(feeder);
    expect_held();
    run_nop(feeder);
    expect_success(waiter, "a WAIT for the third CQE");

    wait_for_cqe(3);
    expect_held();
    ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
    real_verbs().modify_qp(waiter.qp(), &failed, IBV_QP_STATE);
    require(await_entry(waiter, "the flush of a parked WAIT").failed,
            "a parked WAIT was not flushed");
    passed_.emplace_back("the flush of a parked WAIT");
  }

  double time_wqe_ns(bool waits) {
    constexpr std::uint32_t count = 4000;
    return time_run_ns(count, "a long run of WQEs",
                       [&](Loopback& runner, std::uint32_t cq_number) {
                         runner.post(waits ? wait_wqe(runner.number(), cq_number, 0, 0)
                                           : nop_wqe(runner.number(), 0),
                                     count);
                       }) /
           count;
  }

  // Without its ticks.
  double time_timer_ns(double tick_ns) {
    constexpr std::uint32_t ticks = 2;
    constexpr std::uint32_t count = 500;
    const std::string step = "a long run of timers";
    Gate timer(pd_, create_flags_, count * ticks);
    const double run_ns = time_run_ns(2 * count, step, [&](Loopback& runner, std::uint32_t) {
      for (std::uint32_t made = 0; made < count; ++made) {
        RawPoster(runner.qp()).post(timer.timer_for(runner.number(), ticks, 0), 0);
      }
    });
    require(timer.is_usable(), step + " left some of its NOPs behind");
    passed_.push_back(step);
    return std::max(run_ns / count - ticks * tick_ns, tick_ns);
  }

  void test_enable() {
    Gate gate(pd_, create_flags_);
    Loopback running(pd_, create_flags_);
    Loopback paused(pd_, create_flags_);
    const auto pause = [&] {
      const GateTicket ticket = gate.close();
      post(paused,
           wait_wqe(paused.number(), ticket.cq_number, ticket.cqe_index, signalled | small_fence));
    };

    pause();
    const ControlWqe enable_first = gate.enable_from(running.number());
    pause();
    give_device_time();
    require(gate.pending() == 2, "a managed QP ran without an ENABLE");

    post(running, enable_first);
    expect_success(running, "an ENABLE");
    expect_success(paused, "a WAIT for an enabled WQE");
    give_device_time();
    require(gate.pending() == 1, "an ENABLE released too many WQEs");

    gate.open();
    expect_success(paused, "a WAIT that the CPU released");
    // The ENABLE of a stalled QP can still run after the CPU has opened its gate.
    post(running, gate.enable_from(running.number()));
    expect_success(running, "a late ENABLE");
    give_device_time();
    require(gate.is_usable(), "a late ENABLE disturbed the managed QP");
  }

  // A NIC that ran a timer's ENABLE again would move the helper's index backwards. A SEND without a
  // receive makes it go back in the send queue.
  void test_retransmission() {
    const std::string step = "a retransmission before timers";
    Gate timer(pd_, create_flags_);
    Loopback feeder(pd_, create_flags_);
    Loopback runner(pd_, create_flags_);
    post(runner, wait_wqe(runner.number(), feeder.cq().number(), 0, 0));
    post(runner, empty_send_wqe(runner.number()));
    for (int made = 0; made < 4; ++made) {
      for (const ControlWqe& wqe : timer.timer_for(runner.number(), 1, 0)) post(runner, wqe);
    }
    run_nop(feeder);
    const PrivateCq::Entry entry = await_entry(runner, step);
    require(entry.failed && (entry.syndrome == MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR ||
                             entry.syndrome == MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR),
            step + " could not be provoked");
    give_device_time();
    timer.pending();
    require(!timer.is_broken(), step + " ran their ENABLEs again");
    passed_.push_back(step);
  }

 private:
  // The run is let go at once, so every error makes the result too high, which is the safe side.
  // `post_run` also gets a CQ whose first CQE will have come.
  double time_run_ns(std::uint32_t wqes, const std::string& step,
                     const std::function<void(Loopback&, std::uint32_t)>& post_run) {
    Loopback feeder(pd_, create_flags_);
    Loopback runner(pd_, create_flags_, wqes + 2);
    post(runner, wait_wqe(runner.number(), feeder.cq().number(), 0, 0));
    post_run(runner, feeder.cq().number());
    post(runner, nop_wqe(runner.number()));
    run_nop(witness_);

    const std::int64_t start_ns = monotonic_ns();
    post(feeder, nop_wqe(feeder.number()));
    require_success(runner, step);
    return static_cast<double>(monotonic_ns() - start_ns);
  }

  PrivateCq::Entry await_entry(Loopback& queue, const std::string& step) const {
    for (const std::int64_t deadline_ns = monotonic_ns() + completion_timeout_ns;; pause_(1_us)) {
      const bool is_late = monotonic_ns() >= deadline_ns;
      if (const auto entry = queue.cq().pop()) return *entry;
      require(!is_late, step + " did not complete");
    }
  }

  void require_success(Loopback& queue, const std::string& step) const {
    const PrivateCq::Entry entry = await_entry(queue, step);
    require(!entry.failed, step + " failed with syndrome " + std::to_string(entry.syndrome) +
                               ", vendor error " + std::to_string(entry.vendor_error));
  }

  void expect_success(Loopback& queue, const std::string& step) {
    require_success(queue, step);
    passed_.push_back(step);
  }

  void run_nop(Loopback& queue) const {
    post(queue, nop_wqe(queue.number()));
    require_success(queue, "a raw NOP");
  }

  // Silence proves something only if the device has done other work meanwhile.
  void give_device_time() {
    run_nop(witness_);
    pause_(silence_ns);
    run_nop(witness_);
  }

  ibv_pd* pd_;
  std::uint32_t create_flags_;
  const Pause& pause_;
  Loopback witness_;
  std::vector<std::string>& passed_;
};

Capabilities try_flags(ibv_pd* pd, std::uint32_t create_flags, const Pause& pause) {
  Capabilities result{.create_flags = create_flags};
  try {
    Trial trial(pd, create_flags, pause, result.passed_steps);
    trial.test_wait();
    result.times = {.plain_ns = trial.time_wqe_ns(false), .wait_ns = trial.time_wqe_ns(true)};
    result.wait = true;
    trial.test_enable();
    result.times.timer_ns = trial.time_timer_ns(result.times.plain_ns);
    trial.test_retransmission();
    result.enable = true;
  } catch (const std::exception& error) {
    result.failure = error.what();
  }
  return result;
}

}  // namespace

Capabilities self_test(ibv_device* device, const Pause& pause) try {
  const auto context = own(real_verbs().open_device(device), "cannot open the device again");
  const auto pd = own(real_verbs().alloc_pd(context.get()), "cannot allocate a PD");
  Capabilities plain = try_flags(pd.get(), 0, pause);
  if (plain.enable) return plain;
  Capabilities flagged = try_flags(pd.get(), cross_channel_flag, pause);
  return flagged.enable || (flagged.wait && !plain.wait) ? flagged : plain;
} catch (const std::exception& error) {
  return {.failure = error.what()};
}

}  // namespace perf_shim::mlx5
