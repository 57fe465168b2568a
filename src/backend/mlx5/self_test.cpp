#include <stdexcept>

#include "perf_shim/backend/mlx5/backend.hpp"
#include "perf_shim/backend/mlx5/gate.hpp"
#include "perf_shim/backend/mlx5/raw_queue.hpp"
#include "perf_shim/backend/provider.hpp"
#include "perf_shim/base/clock.hpp"

namespace perf_shim::mlx5 {
namespace {

constexpr std::int64_t completion_timeout_ns = 2_s;
constexpr std::int64_t silence_ns = 200_us;  // a hundred round trips
// For a whole trial: libmlx5 frees no slot, as it never polls the CQ.
constexpr std::uint32_t witness_depth = 64;
constexpr std::uint32_t timed_wqes = 4000;

void require(bool passed, const std::string& failure) {
  if (!passed) throw std::runtime_error(failure);
}

void post(Loopback& queue, const ControlWqe& wqe) {
  require(queue.post(wqe) == 0, "libmlx5 refused a raw WQE");
}

// Stops at the first step that fails, by throwing.
class Trial {
 public:
  Trial(ibv_pd* pd, const Pause& pause, Capabilities& result)
      : pd_(pd), pause_(pause), result_(result) {}

  void run() {
    run_nop(witness_);
    result_.passed_steps.emplace_back("a raw NOP");
    result_.times.plain_ns = time_tick_ns();
    test_wait();
    result_.times.wait_ns = time_wait_ns();
    result_.wait = true;
    require(!result_.needs_own_page, "ENABLE needs the shared doorbell page");
    test_enable();
    result_.enable = true;
  }

 private:
  [[nodiscard]] Loopback feeder_of(const Loopback& waiter) const {
    return {pd_, create_flags_, Loopback::usual_depth, PrivateCq::few_entries,
            result_.needs_own_page ? waiter.page() : std::nullopt};
  }

  void test_wait() {
    Loopback waiter(pd_, create_flags_);
    Loopback feeder = feeder_of(waiter);
    const auto wait_for_cqe = [&](std::uint32_t index) {
      post(waiter, wait_wqe(waiter.number(), feeder.cq().number(), index, 0));
      post(waiter, nop_wqe(waiter.number()));
    };
    const auto expect_held = [&] {
      give_device_time();
      require(!waiter.cq().pop(), "a WAIT did not hold its QP");
    };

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
    result_.passed_steps.emplace_back("the flush of a parked WAIT");
  }

  // The run is let go at once, so every error makes the result too high.
  double time_wait_ns() {
    Loopback runner(pd_, create_flags_, timed_wqes + 2);
    Loopback feeder = feeder_of(runner);
    runner.post(wait_wqe(runner.number(), feeder.cq().number(), 0, 0), timed_wqes);
    post(runner, nop_wqe(runner.number()));
    run_nop(witness_);

    const std::int64_t start_ns = monotonic_ns();
    post(feeder, nop_wqe(feeder.number()));
    require_success(runner, "a long run of WAITs");
    return static_cast<double>(monotonic_ns() - start_ns) / timed_wqes;
  }

  // A pace needs this to a percent, so it is taken between two looks at the run under way: how late
  // either of them comes does not matter.
  double time_tick_ns() {
    constexpr std::uint32_t ticks_per_cqe = 8;
    const std::string step = "a long run of NOPs";
    Gate gate(pd_, create_flags_, timed_wqes);
    for (std::uint32_t made = 0; made < timed_wqes; made += ticks_per_cqe)
      gate.close(ticks_per_cqe);
    struct Look {
      std::uint32_t pending;
      std::int64_t time_ns;
    };
    const Look start{timed_wqes, monotonic_ns()};
    gate.open();
    Look first = start;
    Look last = start;
    for (Look look = start; look.pending > 0; look = {gate.pending(), monotonic_ns()}) {
      require(look.time_ns < start.time_ns + completion_timeout_ns, step + " did not complete");
      if (first.pending == timed_wqes) first = look;
      last = look;
      pause_(1_us);
    }
    require(!gate.is_broken(), step + " failed");
    result_.passed_steps.push_back(step);
    if (first.pending - last.pending < timed_wqes / 4) first = start, last = {0, monotonic_ns()};
    return static_cast<double>(last.time_ns - first.time_ns) / (first.pending - last.pending);
  }

  void test_enable() {
    Gate gate(pd_, create_flags_ | managed_send_flag);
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
    result_.passed_steps.push_back(step);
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
  const Pause& pause_;
  Capabilities& result_;
  const std::uint32_t create_flags_ = result_.create_flags;
  Loopback witness_{pd_, create_flags_, witness_depth};
};

Capabilities try_flags(ibv_pd* pd, std::uint32_t create_flags, bool on_own_page,
                       const Pause& pause) {
  Capabilities result{.create_flags = create_flags, .needs_own_page = on_own_page};
  try {
    Trial(pd, pause, result).run();
  } catch (const std::exception& error) {
    result.failure = error.what();
  }
  return result;
}

}  // namespace

Capabilities self_test(ibv_device* device, const Pause& pause, bool on_own_page) try {
  const auto context = own(real_verbs().open_device(device), "cannot open the device again");
  const auto pd = own(real_verbs().alloc_pd(context.get()), "cannot allocate a PD");
  Capabilities plain = try_flags(pd.get(), 0, on_own_page, pause);
  if (plain.enable || (plain.wait && on_own_page)) return plain;
  Capabilities flagged = try_flags(pd.get(), cross_channel_flag, on_own_page, pause);
  return flagged.enable || (flagged.wait && !plain.wait) ? flagged : plain;
} catch (const std::exception& error) {
  return {.failure = error.what()};
}

}  // namespace perf_shim::mlx5
