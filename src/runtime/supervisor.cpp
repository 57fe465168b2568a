#include "perf_shim/runtime/supervisor.hpp"

#include <sys/epoll.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/config/ini.hpp"
#include "perf_shim/log/warning.hpp"
#include "perf_shim/queue/channel.hpp"

namespace perf_shim {
namespace {

// How often we look in on an application that drives its own queues.
constexpr std::int64_t backstop_interval_ns = 1_ms;
// Sweeps go on this long after the last deferred request, so the next costs no system call.
constexpr std::int64_t sweep_linger_ns = 20_ms;
constexpr int looks_per_spin = 1024;  // some hundreds of microseconds
constexpr std::int64_t exit_timeout_ns = 250_ms;
// An idle thread only looks whether the application has closed our descriptors or ended its
// threads.
constexpr std::int64_t first_rest_ns = 1_s;
constexpr std::int64_t longest_rest_ns = 60_s;
// After a change on the board that is nothing to us. Well within the 2 ms that a newcomer may wait.
constexpr std::int64_t deafness_ns = 500_us;

// Such as "State:\tZ". The main thread stays listed when it has ended.
bool process_status_has(const std::string& line) try {
  return read_small_file("/proc/self/status", Pipes::refused).find('\n' + line) !=
         std::string::npos;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

Supervisor::Supervisor(const Settings& settings, const Tenant& tenant, DecisionLog& log,
                       Tally& tally, BackendSelector& selector)
    : settings_(settings), tenant_(tenant), log_(log), tally_(tally), selector_(selector) {}

Supervisor::~Supervisor() {
  if (!started_) return;
  phase_ = Phase::stopping;
  backstop_.ring();
  // An exit handler runs on our thread if that was the last.
  thread_.get_id() == std::this_thread::get_id() ? thread_.detach() : thread_.join();
  retire_ports_now();
}

void Supervisor::start() {
  if (started_) return;
  const SignalsBlocked signals_blocked;
  try {
    thread_ = std::thread([this] { run(); });
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "cannot start the progress thread");
  }
  started_ = true;
  // It must not inherit a real-time policy.
  const sched_param ordinary{};
  if (!backstop_.can_relieve_caller())
    pthread_setschedparam(thread_.native_handle(), SCHED_OTHER, &ordinary);
}

Port& Supervisor::port(const PortName& name) {
  start();
  return coordinators_by_key_.try_emplace(name.board_key, name, settings_, tenant_, log_, backstop_)
      .first->second.port();
}

// Whenever a route is mediated, the thread reads the provider's events.
const EventRoute::Commons& Supervisor::channel_commons() {
  start();
  if (!channel_commons_) {
    channel_commons_.emplace();
    backstop_.ring();
  }
  return *channel_commons_;
}

void Supervisor::add(Backend* backend) {
  backends_.insert(backend);
  name_backends();
}

void Supervisor::name_backends() {
  if (backends_.empty()) return;
  const std::string_view name = (*backends_.begin())->name();
  const bool are_alike =
      std::ranges::all_of(backends_, [&](auto* each) { return each->name() == name; });
  tally_.note_backend(are_alike ? name : "mixed");
}

Board& Supervisor::board() {
  if (!board_) board_.emplace(settings_.board_directory);
  return *board_;
}

void Supervisor::run() {
  pthread_setname_np(pthread_self(), "perf-shim");
  prctl(PR_SET_TIMERSLACK, 1_us);  // the default of 50 us is many windows long on a fast link
  while (phase_ != Phase::stopping && !backstop_.has_ended) {
    try {
      const std::int64_t wake_ns = work();
      if (std::exchange(may_have_wishes_, false)) {
        prepare_backends();
        continue;
      }
      if (wake_ns != Coordinator::never) {
        rest_ns_ = 0;
        wait(wake_ns);
      } else if (!rest()) {
        return log_.close();
      }
    } catch (const std::exception& error) {
      warn({"the progress thread will try again: ", error.what()});
      sleep_for(backstop_interval_ns);
    }
  }
  if (backstop_.has_ended) retire_ports_now();
}

// Returns false if only our threads remain: a process ends with its last, so ours must not stay.
bool Supervisor::rest() {
  rest_ns_ = std::clamp(4 * rest_ns_, first_rest_ns, longest_rest_ns);
  if (wait(Coordinator::never, rest_ns_)) {
    rest_ns_ = 0;
  } else if (process_status_has("State:\tZ")) {
    rest_ns_ = 0;
    return !process_status_has(log_.has_thread() ? "Threads:\t3\n" : "Threads:\t2\n");
  }
  return true;
}

// Returns when to come back, as do the three that it calls.
std::int64_t Supervisor::work() {
  // Before the ports are listed, since the wish may be a new one's.
  const bool review_is_wanted = backstop_.review_wanted.exchange(false);
  may_have_wishes_ |= review_is_wanted;
  const std::int64_t sweep_ns = move_data(std::exchange(channels_.revents, 0) != 0);
  const std::int64_t review_ns =
      review(review_is_wanted, std::exchange(board_changes_.revents, 0) != 0);
  if (phase_ == Phase::retiring) {
    retire_ports_now();
    Phase expected = Phase::retiring;
    phase_.compare_exchange_strong(expected, Phase::retired);
  }
  if (!std::exchange(wants_to_spin_, false)) return std::min(sweep_ns, review_ns);
  spin();
  return 0;
}

// Returns whether something woke it. The application may close our descriptors and reuse their
// numbers, so each is looked up anew whenever it has been ready, and the bell always.
bool Supervisor::wait(std::int64_t until_ns, std::int64_t longest_ns) {
  bell_.fd = backstop_.bell().get();
  backstop_.has_ended = bell_.fd < 0;
  if (backstop_.has_ended || phase_ == Phase::stopping) return true;
  const std::int64_t now_ns = monotonic_ns();
  const bool is_deaf = now_ns < deaf_until_ns_;
  if (is_deaf) until_ns = std::min(until_ns, deaf_until_ns_);
  const bool listens =
      board_ && !is_deaf && std::ranges::any_of(coordinators_, &Coordinator::is_listening);
  if (!listens || board_changes_.fd < 0)
    board_changes_.fd = listens ? board_->change_descriptor() : -1;

  std::array sources{bell_, channels_, board_changes_};
  wait_for(sources, std::min(until_ns - now_ns, longest_ns));
  std::tie(bell_, channels_, board_changes_) = std::tuple_cat(sources);
  if (bell_.revents != 0) backstop_.acknowledge();
  if (board_changes_.revents != 0) board_changes_.fd = -1;
  return bell_.revents != 0 || channels_.revents != 0;
}

std::int64_t Supervisor::move_data(bool has_events) {
  const std::lock_guard guard(mutex_);
  if (coordinators_.size() < coordinators_by_key_.size()) {
    coordinators_.clear();
    for (auto& [key, coordinator] : coordinators_by_key_) coordinators_.push_back(&coordinator);
  }
  if (channel_commons_ && (has_events || channels_.fd < 0))
    channels_.fd = channel_commons_->thread_epoll.get();
  std::array<epoll_event, 16> ready;
  const int count = has_events ? epoll_wait(channels_.fd, ready.data(), ready.size(), 0) : 0;
  for (const epoll_event& event :
       std::span(ready).first(static_cast<std::size_t>(std::max(count, 0)))) {
    static_cast<Channel*>(event.data.ptr)->absorb_events();
  }
  return sweep(has_events);
}

std::int64_t Supervisor::sweep(bool is_woken_by_events) {
  const std::int64_t now_ns = monotonic_ns();
  // Cleared before we look, so that work deferred from now on either is seen or wakes us.
  const std::int64_t quiet_ns = now_ns - last_pending_ns_;
  if (quiet_ns > (lingers_ ? sweep_linger_ns : backstop_interval_ns))
    backstop_.sweeps_wanted = false;
  std::int64_t interval_ns = backstop_interval_ns;
  bool needs_timer = false;
  for (Coordinator* coordinator : coordinators_) {
    Port& port = coordinator->port();
    if (!port.has_pending_work()) continue;
    backstop_.sweeps_wanted = true;
    // For a job that pauses longer, one system call is cheaper than the sweeps.
    if (quiet_ns > 2 * backstop_interval_ns && last_pending_ns_ != 0)
      lingers_ = quiet_ns <= sweep_linger_ns;
    last_pending_ns_ = now_ns;

    const bool is_neglected = reap(port, false) != Reaped::nothing;
    wants_to_spin_ |= is_neglected && settings_.spins && coordinator->protects();
    coordinator->move_paths();
    const auto [port_interval_ns, is_timer] = port.sweep();
    needs_timer |= is_timer;
    if (is_timer || (is_neglected && !is_woken_by_events))
      interval_ns = std::min(interval_ns, port_interval_ns);
  }
  if (!needs_timer) backstop_.timers_wanted = false;
  return backstop_.sweeps_wanted ? monotonic_ns() + interval_ns : Coordinator::never;
}

Reaped Supervisor::reap(Port& port, bool is_spinning) {
  cqs_to_reap_.clear();
  port.list_watched_cqs(cqs_to_reap_);
  Reaped most = Reaped::nothing;
  for (CompletionQueue* cq : cqs_to_reap_)
    most = std::max(most, cq->reap_if_neglected(is_spinning));
  return most;
}

// Until the application is owed an event, or it is time for the thread's other work.
void Supervisor::spin() {
  Reaped most = Reaped::ours;
  for (int looks = 0; looks < looks_per_spin && most == Reaped::ours; ++looks) {
    sleep_for(0);
    const std::lock_guard guard(mutex_);
    most = Reaped::nothing;
    for (Coordinator* coordinator : coordinators_)
      most = std::max(most, reap(coordinator->port(), looks > 0));
  }
}

std::int64_t Supervisor::review(bool is_wanted, bool board_changed) {
  const std::int64_t now_ns = monotonic_ns();
  if (board_changed && !board().acknowledge_changes()) deaf_until_ns_ = now_ns + deafness_ns;
  bool has_reviewed = false;
  for (Coordinator* coordinator : coordinators_) {
    if (board_) coordinator->take_news(*board_);
    if (!is_wanted && now_ns < coordinator->next_review_ns()) continue;
    coordinator->review(board(), tally_, monotonic_ns());
    has_reviewed = true;
  }
  std::int64_t wake_ns = Coordinator::never;
  for (Coordinator* coordinator : coordinators_) {
    // One port's review may have collected another's news.
    if (board_) coordinator->take_news(*board_);
    wake_ns = std::min(wake_ns, coordinator->next_review_ns());
  }
  if (has_reviewed) tally_.write_progress(wake_ns == Coordinator::never, now_ns);
  return wake_ns;
}

void Supervisor::prepare_backends() {
  selector_.run_wanted_tests([this](std::int64_t pause_ns) {
    const std::int64_t until_ns = monotonic_ns() + pause_ns;
    wait(std::min(work(), until_ns));
  });
  const std::lock_guard guard(mutex_);
  for (Backend* backend : backends_) backend->prepare();
  name_backends();
}

void Supervisor::retire_ports_now() try {
  std::unique_lock guard(mutex_);
  for (auto& [key, coordinator] : coordinators_by_key_) {
    guard.unlock();
    coordinator.retire(board(), tally_);
    guard.lock();
  }
} catch (const std::bad_alloc&) {
  return;
}

void Supervisor::retire_ports() {
  if (!started_) return;
  phase_ = Phase::retiring;
  backstop_.ring();
  wait_until([&] { return phase_ != Phase::retiring || backstop_.has_ended; }, exit_timeout_ns);
}

}  // namespace perf_shim
