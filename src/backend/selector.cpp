#include "perf_shim/backend/selector.hpp"

#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <vector>

#include "perf_shim/backend/mlx5/backend.hpp"
#include "perf_shim/log/warning.hpp"
#include "perf_shim/provider/library.hpp"

namespace perf_shim {
namespace {

// libmlx5 reads this variable when it opens a device, and then puts QPs and CQs on one doorbell
// page. setenv() could free the array under another thread's getenv(); a swap cannot.
class SharedDoorbellScope : Pinned {
 public:
  SharedDoorbellScope() : original_(environ) {
    auto& entries = *new std::vector<char*>{const_cast<char*>("MLX5_SHUT_UP_BF=1")};
    for (char** entry = original_; entry != nullptr && *entry != nullptr; ++entry) {
      entries.push_back(*entry);
    }
    entries.push_back(nullptr);
    environ = replacement_ = entries.data();
  }

  ~SharedDoorbellScope() {
    if (environ == replacement_) {
      environ = original_;
    } else {
      unsetenv("MLX5_SHUT_UP_BF");  // another thread has set a variable meanwhile
    }
  }

 private:
  char** original_;
  char** replacement_ = nullptr;  // never freed: another thread may still be reading it
};

bool is_mlx5(ibv_device* device) {
  return real_mlx5dv().qp_ex_from_ibv_qp_ex != nullptr && real_mlx5dv().is_supported(device);
}

}  // namespace

// The shared page turns BlueFlame off, which slows small messages: not something to do unasked.
bool BackendSelector::may_share_doorbell() const {
  return settings_.backend == BackendChoice::mlx5 || settings_.declared_class == TenantClass::bulk;
}

BackendSelector::Verdict BackendSelector::examine(ibv_device* device) const {
  if (settings_.backend == BackendChoice::software) return {.reason = "PERF_SHIM_BACKEND says so"};
  if (settings_.mode == Mode::observe) return {.reason = "observe mode runs no self-test"};
  if (!is_mlx5(device)) return {.reason = "the device is not an mlx5 device"};

  Verdict verdict{.capabilities = mlx5::self_test(device)};
  if (!verdict.capabilities.wait) {
    const SharedDoorbellScope shared_doorbell;
    const mlx5::Capabilities on_shared_page = mlx5::self_test(device);
    if (!on_shared_page.wait) {
      verdict.reason = "the self-test failed: " + verdict.capabilities.failure;
      return verdict;
    }
    if (!may_share_doorbell()) {
      verdict.would_pass_on_shared_doorbell = true;
      verdict.reason =
          "WAIT needs the shared doorbell page, which turns BlueFlame off; "
          "PERF_SHIM_BACKEND=mlx5 or PERF_SHIM_CLASS=bulk allows that";
      return verdict;
    }
    verdict = {.capabilities = on_shared_page, .shares_doorbell = true};
  }
  verdict.reason = verdict.capabilities.enable
                       ? "WAIT and ENABLE passed the self-test"
                       : "WAIT passed the self-test, but " + verdict.capabilities.failure;
  return verdict;
}

const BackendSelector::Verdict& BackendSelector::verdict_on(ibv_device* device) {
  auto known = verdicts_.find(device->name);
  if (known == verdicts_.end()) known = verdicts_.emplace(device->name, examine(device)).first;
  return known->second;
}

ibv_context* BackendSelector::open_device(ibv_device* device,
                                          const std::function<ibv_context*()>& open) {
  const std::lock_guard guard(mutex_);
  std::optional<SharedDoorbellScope> shared_doorbell;
  // Otherwise the test waits for the first QP: many programs open devices that they never use.
  if (may_share_doorbell() && verdict_on(device).shares_doorbell) shared_doorbell.emplace();
  return open();
}

std::unique_ptr<Backend> BackendSelector::choose(ibv_context* context) {
  const std::lock_guard guard(mutex_);
  Verdict verdict = verdict_on(context->device);
  auto backend = std::make_unique<Backend>();
  try {
    if (verdict.uses_mlx5()) backend = mlx5::make_backend(context, verdict.capabilities);
  } catch (const std::exception& error) {
    verdict = {.reason = error.what()};
  }

  const std::string device = context->device->name;
  log_.write("backend", {{"device", device},
                         {"backend", backend->name()},
                         {"reason", verdict.reason},
                         {"wait", verdict.capabilities.wait},
                         {"enable", verdict.capabilities.enable},
                         {"wait_ns", std::round(verdict.capabilities.times.wait_ns)},
                         {"cross_channel", verdict.capabilities.create_flags != 0},
                         {"shared_doorbell", verdict.shares_doorbell}});
  if (settings_.backend == BackendChoice::mlx5 && !verdict.uses_mlx5()) {
    warn({"PERF_SHIM_BACKEND is mlx5, but ", device, " uses software: ", verdict.reason});
  }
  return backend;
}

}  // namespace perf_shim
