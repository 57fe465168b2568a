#include "perf_shim/runtime/runtime.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/base/hash.hpp"
#include "perf_shim/config/configuration.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

constinit std::mutex lifecycle_mutex;
constinit std::atomic<Runtime*> current{nullptr};

Tenant tenant_for(const Settings& settings) {
  if (!settings.tenant.empty()) {
    return {settings.tenant, stable_hash(std::as_bytes(std::span(settings.tenant)))};
  }
  // The name is only a label: PIDs repeat across containers.
  return {std::string(program_invocation_short_name) + ':' + std::to_string(getpid()), random_id()};
}

}  // namespace

Runtime::Runtime(Settings settings)
    : settings_(std::move(settings)),
      tenant_(tenant_for(settings_)),
      provider_locks_are_off_(variable_disabling_locks() != nullptr),
      log_(settings_.log, tenant_.name),
      tally_(log_),
      backends_(settings_, log_) {}

Runtime& Runtime::instance() {
  [[maybe_unused]] static const int fork_handlers =
      pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  if (Runtime* made = current) return *made;
  const CancellationDeferred cancellation_deferred;
  // Before the lock: looking a user up may wait for a dlopen whose constructor opens a device.
  Configuration configuration = read_configuration();
  if (!configuration.problems.empty())
    warn({configuration.problems.in_one_line(), "; ignoring it"});
  const std::lock_guard guard(lifecycle_mutex);
  if (current == nullptr) current = new Runtime(std::move(configuration.settings));
  return *current;
}

Supervisor& Runtime::acquire_supervisor() {
  const std::lock_guard guard(lifecycle_mutex);
  if (!supervisor_) supervisor_ = std::make_unique<Supervisor>(settings_, tenant_, log_, tally_);
  if (settings_.log != "none") {
    // It is the progress thread that ends the log's, if the application's all end.
    const std::lock_guard supervisor_guard(supervisor_->mutex());
    supervisor_->start();
  }
  ++open_devices_;
  if (!std::exchange(has_started_, true)) {
    log_.write("start", {{"release", PERF_SHIM_RELEASE},
                         {"mode", name_of(settings_.mode)},
                         {"weight", settings_.weight},
                         {"board", settings_.board_directory}});
  }
  return *supervisor_;
}

void Runtime::release_supervisor() {
  const std::lock_guard guard(lifecycle_mutex);
  // After a fork, the threads, the records and the summary are the parent's.
  if (--open_devices_ > 0 || current != this) return;
  supervisor_.reset();
  tally_.write_summary();
  log_.close();
}

void Runtime::at_exit() {
  Runtime* runtime = current;
  if (runtime == nullptr || runtime->settings_.mode == Mode::off) return;
  // exit() may have been called by a signal handler that interrupted the holder.
  std::unique_lock guard(lifecycle_mutex, std::defer_lock);
  if (!wait_until([&] { return guard.try_lock(); }, 1_s)) return;
  // A job that bypasses the shim has a log, but no supervisor.
  if (runtime->supervisor_) runtime->supervisor_->retire_ports();
  runtime->tally_.write_summary();
  runtime->log_.close();
}

// The child must not inherit a lock that our thread holds.
void Runtime::before_fork() {
  lifecycle_mutex.lock();
  const Runtime* runtime = current;
  if (runtime != nullptr && runtime->supervisor_) runtime->supervisor_->mutex().lock();
}

void Runtime::after_fork_in_parent() {
  const Runtime* runtime = current;
  if (runtime != nullptr && runtime->supervisor_) runtime->supervisor_->mutex().unlock();
  lifecycle_mutex.unlock();
}

// The child starts afresh with the first device that it opens.
void Runtime::after_fork_in_child() {
  if (Runtime* parent = current; parent != nullptr && parent->supervisor_) {
    parent->supervisor_->abandon();
    parent->log_.abandon();
  }
  after_fork_in_parent();
  current = nullptr;
}

}  // namespace perf_shim
