#include "perf_shim/runtime/runtime.hpp"

#include <unistd.h>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/base/hash.hpp"
#include "perf_shim/config/configuration.hpp"
#include "perf_shim/host/location.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

constinit Runtime* current = nullptr;
constinit std::atomic<pid_t> owner_of_current{0};  // negated while that process is setting it

Tenant tenant_for(const Settings& settings) {
  if (!settings.tenant.empty()) {
    return {settings.tenant, stable_hash(std::as_bytes(std::span(settings.tenant)))};
  }
  // The name is only a label: PIDs repeat across containers.
  return {std::string(program_invocation_short_name) + ':' + std::to_string(getpid()), random_id()};
}

}  // namespace

Runtime::Runtime(Settings given, bool has_private_board)
    : settings(std::move(given)),
      tenant(tenant_for(settings)),
      has_private_board_(has_private_board) {}

Runtime& Runtime::instance() {
  const pid_t self = getpid();
  pid_t owner = owner_of_current;
  if (owner == self) return *current;
  const CancellationDeferred cancellation_deferred;
  Configuration configuration = read_configuration();
  if (!configuration.problems.empty())
    warn({configuration.problems.in_one_line(), "; ignoring it"});
  Settings& given = configuration.settings;
  BoardLocation board{given.board_directory};
  if (given.mode != Mode::off) board = locate_board(board.directory);
  given.board_directory = board.directory;
  std::unique_ptr<Runtime> made(new Runtime(std::move(given), board.is_private));
  if (owner != -self && owner_of_current.compare_exchange_strong(owner, -self)) {
    if (made->settings.mode != Mode::off) BiasedLock::prepare_process();
    current = made.release();
    owner_of_current = self;
  }
  while (owner_of_current != self) sleep_for(1_us);
  return *current;
}

Supervisor& Runtime::acquire_supervisor() {
  const std::lock_guard guard(lifecycle_mutex_);
  if (!supervisor_)
    supervisor_ = std::make_unique<Supervisor>(settings, tenant, log, tally, backends);
  if (settings.log != "none") {
    // It is the progress thread that ends the log's, if the application's all end.
    const std::lock_guard supervisor_guard(supervisor_->mutex());
    supervisor_->start();
  }
  ++open_devices_;
  if (!std::exchange(has_started_, true)) {
    log.write("start", {{"release", PERF_SHIM_RELEASE},
                        {"mode", name_of(settings.mode)},
                        {"weight", settings.weight},
                        {"board", settings.board_directory},
                        {"private_board", has_private_board_}});
    if (has_private_board_) {
      mark_as_private(settings.board_directory);
      warn(
          {"this job has a private /dev/shm, so it is not isolated from other jobs; to fix it: "
           "mount the host's ",
           settings.board_directory, " there or on ", second_board_directory});
    }
  }
  return *supervisor_;
}

void Runtime::release_supervisor() {
  const std::lock_guard guard(lifecycle_mutex_);
  if (--open_devices_ > 0) return;
  supervisor_.reset();
  tally.write_summary();
  log.close();
}

void Runtime::at_exit() {
  Runtime* runtime = owner_of_current == getpid() ? current : nullptr;
  if (runtime == nullptr || runtime->settings.mode == Mode::off) return;
  // exit() may have been called by a signal handler that interrupted the holder.
  std::unique_lock guard(runtime->lifecycle_mutex_, std::defer_lock);
  if (!wait_until([&] { return guard.try_lock(); }, 1_s)) return;
  // A job that bypasses the shim has a log, but no supervisor.
  if (runtime->supervisor_) runtime->supervisor_->retire_ports();
  runtime->tally.write_summary();
  runtime->log.close();
}

}  // namespace perf_shim
