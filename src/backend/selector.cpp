#include "perf_shim/backend/selector.hpp"

#include <cmath>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

auto on_shared_doorbell(const auto& action) {
  share_doorbell_on_this_thread(true);
  const ScopeExit done([] { share_doorbell_on_this_thread(false); });
  return action();
}

}  // namespace

// The shared page turns BlueFlame off, which slows small messages: not something to do unasked.
bool BackendSelector::may_share_doorbell() const {
  return settings_.backend == BackendChoice::mlx5 || settings_.declared_class == TenantClass::bulk;
}

const char* BackendSelector::reason_not_to_test(ibv_device* device) const {
  if (settings_.backend == BackendChoice::software) return "PERF_SHIM_BACKEND says so";
  if (settings_.mode == Mode::observe) return "observe mode runs no self-test";
  return real_mlx5dv().is_supported(device) ? nullptr : "the device is not an mlx5 device";
}

BackendSelector::Verdict BackendSelector::examine(ibv_device* device,
                                                  const mlx5::Pause& pause) const {
  if (const char* reason = reason_not_to_test(device)) return {.reason = reason};
  const auto test = [&] { return mlx5::self_test(device, pause); };
  Verdict verdict{.capabilities = test()};
  if (!verdict.capabilities.wait) {
    const mlx5::Capabilities on_shared_page = on_shared_doorbell(test);
    if (!on_shared_page.wait) {
      verdict.reason = "the self-test failed: " + verdict.capabilities.failure;
      return verdict;
    }
    if (may_share_doorbell()) {
      verdict = {.capabilities = on_shared_page, .shares_doorbell = true};
    } else {
      verdict = {.capabilities = mlx5::self_test(device, pause, true),
                 .would_pass_on_shared_doorbell = true};
    }
  }
  if (!verdict.capabilities.wait) {
    verdict.reason =
        "WAIT needs the shared doorbell page, which turns BlueFlame off; "
        "PERF_SHIM_BACKEND=mlx5 or PERF_SHIM_CLASS=bulk allows that";
    return verdict;
  }
  verdict.reason = verdict.capabilities.enable
                       ? "WAIT and ENABLE passed the self-test"
                       : "WAIT passed the self-test, but " + verdict.capabilities.failure;
  return verdict;
}

// Needs the mutex.
const BackendSelector::Verdict& BackendSelector::verdict_on(ibv_device* device) {
  Candidate& candidate = candidates_[device];
  if (candidate.result == nullptr) {
    candidate.verdict = examine(device);
    candidate.result = &candidate.verdict.capabilities;
  }
  return candidate.verdict;
}

ibv_context* BackendSelector::open_device(ibv_device* device,
                                          const std::function<ibv_context*()>& open) {
  std::unique_lock guard(mutex_);
  const bool shares_doorbell = may_share_doorbell() && verdict_on(device).shares_doorbell;
  guard.unlock();
  return shares_doorbell ? on_shared_doorbell(open) : open();
}

std::unique_ptr<Backend> BackendSelector::choose(ibv_context* context, Backstop& backstop) {
  const std::lock_guard guard(mutex_);
  ibv_device* device = context->device;
  Candidate& candidate = candidates_[device];
  const bool waits = candidate.result == nullptr && settings_.mode != Mode::always &&
                     !may_share_doorbell() && reason_not_to_test(device) == nullptr;
  const Verdict verdict = waits
                              ? Verdict{.reason = "the self-test waits until the port is contended"}
                              : verdict_on(device);
  const bool uses_mlx5 = waits || verdict.uses_mlx5();
  log_choice(device, verdict, uses_mlx5);
  if (settings_.backend == BackendChoice::mlx5 && !uses_mlx5) {
    warn({"PERF_SHIM_BACKEND is mlx5, but ", device->name, " uses software: ", verdict.reason});
  }
  if (!uses_mlx5) return std::make_unique<Backend>();
  return mlx5::make_backend(context, candidate, backstop);
}

void BackendSelector::run_wanted_tests(const mlx5::Pause& pause) {
  // Whoever holds the mutex for long is testing, and then nothing is left for us.
  std::unique_lock guard(mutex_, std::try_to_lock);
  if (!guard) return;
  for (auto& [device, candidate] : candidates_) {
    if (!candidate.is_wanted || candidate.result != nullptr) continue;
    guard.unlock();
    Verdict verdict = examine(device, pause);
    guard.lock();
    candidate.verdict = std::move(verdict);
    candidate.result = &candidate.verdict.capabilities;
    log_choice(device, candidate.verdict, candidate.verdict.uses_mlx5());
    if (candidate.verdict.uses_mlx5() && candidate.verdict.capabilities.create_flags != 0) {
      warn({"WAIT on ", device->name,
            " needs a flag that this job's earlier QPs lack, so the CPU "
            "paces them; to fix it: PERF_SHIM_BACKEND=mlx5"});
    }
  }
}

void BackendSelector::log_choice(ibv_device* device, const Verdict& verdict, bool uses_mlx5) {
  log_.write("backend", {{"device", device->name},
                         {"backend", uses_mlx5 ? "mlx5" : "software"},
                         {"reason", verdict.reason},
                         {"wait", verdict.capabilities.wait},
                         {"enable", verdict.capabilities.enable},
                         {"wait_ns", std::round(verdict.capabilities.times.wait_ns)},
                         {"cross_channel", verdict.capabilities.create_flags != 0},
                         {"shared_doorbell", verdict.shares_doorbell}});
}

}  // namespace perf_shim
