#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "perf_shim/backend/mlx5/backend.hpp"
#include "perf_shim/base/clock.hpp"
#include "perf_shim/config/settings.hpp"
#include "perf_shim/log/decision_log.hpp"

namespace perf_shim {

// Chooses each device's back end, testing a device at most once.
class BackendSelector {
 public:
  BackendSelector(const Settings& settings, DecisionLog& log) : settings_(settings), log_(log) {}

  // Opens the application's context, on the shared doorbell page if that is needed and allowed.
  ibv_context* open_device(ibv_device* device, const std::function<ibv_context*()>& open);

  // Logs the choice and its reason. Unless the settings promise contention, the self-test waits.
  std::unique_ptr<Backend> choose(ibv_context* context, Backstop& backstop);
  // On the progress thread, which goes on with its work in `pause`.
  void run_wanted_tests(const mlx5::Pause& pause);

  struct Verdict {
    mlx5::Capabilities capabilities;  // of a test that failed, too
    bool shares_doorbell = false;
    bool would_pass_on_shared_doorbell = false;  // but the settings do not allow it
    std::string reason;

    [[nodiscard]] bool uses_mlx5() const { return capabilities.wait; }
  };

  // Runs the self-test if the settings and the device call for it.
  [[nodiscard]] Verdict examine(ibv_device* device, const mlx5::Pause& pause = sleep_for) const;

 private:
  struct Candidate : mlx5::Examination {
    Verdict verdict;
  };

  [[nodiscard]] bool may_share_doorbell() const;
  [[nodiscard]] const char* reason_not_to_test(ibv_device* device) const;
  const Verdict& verdict_on(ibv_device* device);
  void log_choice(ibv_device* device, const Verdict& verdict, bool uses_mlx5);

  const Settings& settings_;
  DecisionLog& log_;
  std::mutex mutex_;
  std::map<ibv_device*, Candidate> candidates_;
};

}  // namespace perf_shim
