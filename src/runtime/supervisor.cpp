#include "perf_shim/runtime/supervisor.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/log/warning.hpp"
#include "perf_shim/queue/channel.hpp"

namespace perf_shim {
namespace {

// How often we look in on an application that drives its own queues.
constexpr std::int64_t backstop_interval_ns = 1_ms;
// Sweeps go on this long after the last deferred request, so the next costs no system call.
constexpr std::int64_t sweep_linger_ns = 20_ms;
constexpr std::int64_t exit_timeout_ns = 250_ms;
constexpr std::int64_t longest_sleep_ns = 1_s;

// A process ends with its last thread, so ours must not outlive the application's.
bool only_our_threads_remain(int our_threads) {
  const Descriptor file(open("/proc/self/stat", O_RDONLY | O_CLOEXEC));
  std::array<char, 1024> text{};
  if (read(file.get(), text.data(), text.size() - 1) <= 0) return false;
  std::string_view fields(text.data());
  fields.remove_prefix(std::min(fields.rfind(')'), fields.size()));
  if (!fields.starts_with(") Z")) return false;  // the main thread, which stays listed
  constexpr int fields_before_thread_count = 18;
  for (int skipped = 0; skipped < fields_before_thread_count; ++skipped) {
    fields.remove_prefix(fields.find(' ') + 1);
  }
  int threads = 0;
  std::from_chars(fields.begin(), fields.end(), threads);
  return threads == 1 + our_threads;
}

}  // namespace

Supervisor::Supervisor(const Settings& settings, const Tenant& tenant, DecisionLog& log,
                       Tally& tally)
    : settings_(settings),
      tenant_(tenant),
      log_(log),
      tally_(tally),
      channel_epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create")) {}

Supervisor::~Supervisor() {
  if (!started_) return;
  phase_ = Phase::stopping;
  wakeup_.ring();
  // An exit handler runs on our thread if that was the last.
  thread_.get_id() == std::this_thread::get_id() ? thread_.detach() : thread_.join();
  retire_ports_now();
}

void Supervisor::start() {
  if (abandoned_) throw std::runtime_error("its device was opened before a fork");
  if (started_) return;
  const SignalsBlocked signals_blocked;
  try {
    thread_ = std::thread([this] { run(); });
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "cannot start the progress thread");
  }
  started_ = true;
}

Port& Supervisor::port(const PortName& name) {
  start();
  if (!board_) board_.emplace(settings_.board_directory);
  auto found = coordinators_.find(name.board_key);
  if (found == coordinators_.end()) {
    auto made = std::make_unique<Coordinator>(name, settings_, tenant_, *board_, log_, wakeup_);
    found = coordinators_.emplace(name.board_key, std::move(made)).first;
  }
  return found->second->port();
}

void Supervisor::run() {
  pthread_setname_np(pthread_self(), "perf-shim");
  prctl(PR_SET_TIMERSLACK, 1_us);  // the default of 50 us is many windows long on a fast link
  std::array sources{pollfd{wakeup_.descriptor(), POLLIN, 0}, pollfd{channel_epoll(), POLLIN, 0},
                     pollfd{-1, POLLIN, 0}};
  auto& [woken, channels, board] = sources;
  while (phase_ != Phase::stopping) {
    std::int64_t wake_ns = 0;
    try {
      const std::lock_guard guard(mutex_);
      wake_ns = work(board.revents != 0, channels.revents != 0);
      const bool listens = std::ranges::any_of(
          coordinators_, [](const auto& entry) { return entry.second->is_listening(); });
      board.fd = listens ? board_->change_descriptor() : -1;
    } catch (const std::exception& error) {
      warn({"the progress thread will try again: ", error.what()});
      wake_ns = monotonic_ns() + backstop_interval_ns;
    }
    wait_for(sources, std::min(wake_ns - monotonic_ns(), longest_sleep_ns));
    if (woken.revents != 0) wakeup_.acknowledge();
    const bool is_idle =
        wake_ns == Coordinator::never && woken.revents == 0 && channels.revents == 0;
    if (is_idle && only_our_threads_remain(log_.has_thread() ? 2 : 1)) return log_.close();
  }
}

// Returns when to come back.
std::int64_t Supervisor::work(bool board_changed, bool channels_ready) {
  if (phase_ == Phase::retiring) {
    retire_ports_now();
    Phase expected = Phase::retiring;
    phase_.compare_exchange_strong(expected, Phase::retired);
  }
  if (channels_ready) absorb_channel_events();

  const std::int64_t now_ns = monotonic_ns();
  std::int64_t wake_ns = sweep(now_ns, channels_ready);
  const bool review_wanted = wakeup_.review_wanted.exchange(false);
  const bool review_is_due = std::ranges::any_of(coordinators_, [&](const auto& entry) {
    return review_wanted || now_ns >= entry.second->next_review_ns();
  });
  // Even if we were not listening: the changes say which records to read.
  if (board_changed || review_is_due) board_changed = board_->acknowledge_changes();
  for (auto& [key, coordinator] : coordinators_) {
    if (board_changed) coordinator->note_board_change();
    if (review_wanted || now_ns >= coordinator->next_review_ns()) {
      const Counters counters = coordinator->review(monotonic_ns());
      tally_.add(counters, coordinator->is_in_contention());
    }
    wake_ns = std::min(wake_ns, coordinator->next_review_ns());
  }
  return wake_ns;
}

std::int64_t Supervisor::sweep(std::int64_t now_ns, bool is_woken_by_events) {
  // Cleared before we look, so that work deferred from now on either is seen or wakes us.
  if (now_ns - last_pending_ns_ > sweep_linger_ns) wakeup_.sweeps_wanted = false;
  std::int64_t interval_ns = backstop_interval_ns;
  for (auto& [key, coordinator] : coordinators_) {
    Port& port = coordinator->port();
    if (!port.has_pending_work()) continue;
    wakeup_.sweeps_wanted = true;
    last_pending_ns_ = now_ns;

    cqs_to_reap_.clear();
    port.list_watched_cqs(cqs_to_reap_);
    std::ranges::sort(cqs_to_reap_);
    cqs_to_reap_.erase(std::unique(cqs_to_reap_.begin(), cqs_to_reap_.end()), cqs_to_reap_.end());
    bool is_neglected = false;
    for (CompletionQueue* cq : cqs_to_reap_) is_neglected |= cq->reap_if_neglected();
    const std::int64_t port_interval_ns = port.sweep();
    if (is_neglected && !is_woken_by_events) interval_ns = std::min(interval_ns, port_interval_ns);
  }
  return wakeup_.sweeps_wanted ? monotonic_ns() + interval_ns : Coordinator::never;
}

void Supervisor::absorb_channel_events() const {
  std::array<epoll_event, 16> ready;
  const int count = epoll_wait(channel_epoll(), ready.data(), ready.size(), 0);
  for (const epoll_event& event :
       std::span(ready.data(), static_cast<std::size_t>(std::max(count, 0)))) {
    static_cast<Channel*>(event.data.ptr)->absorb_events();
  }
}

void Supervisor::retire_ports_now() try {
  for (auto& [key, coordinator] : coordinators_) {
    tally_.add(coordinator->retire(), coordinator->is_in_contention());
  }
} catch (const std::bad_alloc&) {
  return;
}

void Supervisor::retire_ports() {
  if (!started_) return;
  phase_ = Phase::retiring;
  wakeup_.ring();
  wait_until([&] { return phase_ != Phase::retiring; }, exit_timeout_ns);
}

void Supervisor::abandon() {
  abandoned_ = true;
  for (auto& [key, coordinator] : coordinators_) coordinator->port().abandon();
}

}  // namespace perf_shim
