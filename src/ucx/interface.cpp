#include "perf_shim/ucx/interface.hpp"

#include "perf_shim/base/clock.hpp"

namespace perf_shim::ucx {
namespace {

constexpr std::uint32_t idle_polls_of_a_loop = 8;
// No window can make up for a longer one.
constexpr std::int64_t longest_absence_ns = 4 * commit_horizon_ns;
// A review takes a fraction of this.
constexpr std::int64_t longest_wait_for_review_ns = 1_ms;

}  // namespace

// Endpoints that are left would keep pointers to ours.
Interface::~Interface() {
  while (!endpoints_.empty()) destroy(endpoints_.begin()->first);
  library_.remove_callback(worker_, &callback_);
  if (is_inherited()) return;
  detach(puller_);
  detach(copies_);
}

Status Interface::create(const void* parameters, Handle** made) {
  std::shared_ptr<Endpoint> endpoint;
  try {
    const auto route = std::make_shared<Route>();
    endpoint = std::make_shared<Endpoint>(*this, puller_, route);
    const Adoption adoption(route);
    if (const Status status = real.create(parameters, made)) return status;
    endpoint->handle = *made;
    if (route->port == nullptr) return ok;
    const std::lock_guard guard(lock_);
    if (puller_.port == nullptr) join_port(*route);
    endpoints_[*made] = endpoint;
  } catch (const std::bad_alloc&) {
    if (!endpoint) return no_memory;
  }
  return ok;
}

void Interface::join_port(const Route& route) {
  Port& port = *route.port;
  if (copies_.port == nullptr) port.attach(copies_, 0);
  port.attach(puller_, 0);
  link_bytes_per_ns_ = route.link_bytes_per_ns;
  limits_ = &port.limits();
}

void Interface::destroy(Handle* handle) {
  std::unique_lock guard(lock_);
  const auto entry = endpoints_.extract(handle);
  guard.unlock();
  last_handle_ = nullptr;
  entry ? entry.mapped()->destroy() : real.destroy(handle);
}

Endpoint* Interface::look_up(Handle* handle) {
  last_handle_ = handle;
  const std::lock_guard guard(lock_);
  const auto found = endpoints_.find(handle);
  return last_found_ = found != endpoints_.end() ? found->second.get() : nullptr;
}

bool Interface::refuses_sends(Handle* handle) {
  const Endpoint* endpoint = find(handle);
  return endpoint != nullptr && endpoint->refuses_sends();
}

bool Interface::schedules(Direction direction) const {
  const PassingLimits::Limit& limit = glance(limits_)->directions[direction];
  return glance(limit.most_bytes) == 0 && (!is_aside_ || glance(limit.is_capped));
}

Status Interface::send(Handle* handle, const Transfer& transfer) {
  if (is_holding() && refuses_sends(handle)) return no_resource;
  const auto [direction, iovs, length, remote_address, remote_key, completion] = transfer;
  const auto pass = [&, &self = transfer] {
    return zero_copy(self.direction)(handle, self.iovs.data(), self.iovs.size(),
                                     self.remote_address, self.remote_key, self.completion);
  };
  if (length < small_request_bytes) {
    const Status status = pass();
    if (status >= 0) count(direction, length);
    return status;
  }

  limits_.load()->note_traffic();
  if (length > light_window_bytes) note_burst(direction, length);
  Meter& meter = puller_.meter;
  if (Endpoint* endpoint = schedules(direction) ? find(handle) : nullptr) {
    if (const std::optional<Status> status = endpoint->accept(transfer)) {
      if (*status >= 0)
        meter.count_large(direction, length,
                          static_cast<std::uint32_t>(endpoint->waiting_requests()));
      return *status;
    }
  }
  const Status status = pass();
  if (status < 0) {
    if (length > light_window_bytes) unsent_bytes_[direction] -= static_cast<double>(length);
    return status;
  }
  meter.count_large(direction, length, 0);
  meter.totals.large_bytes[direction] += length;
  if (is_aside_ && glance(glance(limits_)->directions[direction].most_bytes) == 0)
    meter.totals.counters.count_unsplit(Unsplit::rare_progress, length);
  return status;
}

// We do not see the end of what passes, so the link's speed tells what is in flight. A job that
// may be alone is not held, as it may never come back; but once the link has work for longer than
// a review takes, the call can wait for one at no cost.
void Interface::note_burst(Direction direction, std::uint64_t length) {
  PassingLimits& limits = *limits_.load();
  if (&limits == &no_limits) return;
  const std::int64_t now_ns = monotonic_ns();
  if (is_aside_) is_aside_ = respite_.holds(false, now_ns);
  const double carried_bytes =
      link_bytes_per_ns_ * static_cast<double>(now_ns - std::exchange(sent_ns_[direction], now_ns));
  double& bytes = unsent_bytes_[direction];
  bytes = std::max(bytes - carried_bytes, 0.0) + static_cast<double>(length);
  puller_.meter.note_in_flight(direction, static_cast<std::uint64_t>(bytes));

  const auto has_outgrown_light = [&] {
    const std::uint64_t most_bytes = limits.directions[direction].most_bytes;
    return most_bytes != 0 && bytes > static_cast<double>(most_bytes);
  };
  if (!has_outgrown_light()) return;
  if (now_ns >= next_asking_ns_) {
    next_asking_ns_ = now_ns + longest_wait_for_review_ns;
    limits.backstop->request(limits.backstop->review_wanted);
  }
  if (bytes < 2 * link_bytes_per_ns_ * longest_wait_for_review_ns ||
      !limits.backstop->can_relieve_caller())
    return;
  const CancellationDeferred cancellation_deferred;
  if (!wait_until([&] { return !has_outgrown_light(); }, longest_wait_for_review_ns)) bytes = 0;
}

void Interface::count_with_a_look(Direction direction, std::uint64_t length) {
  PassingLimits& limits = *limits_.load();
  limits.note_traffic();
  // None of these can be timed.
  if (limits.sample_chances.load(std::memory_order_relaxed) > 0 && limits.sample_chances-- <= 1)
    limits.open_for_small();
  if (length < small_request_bytes)
    return puller_.meter.count_small(direction == Direction::inbound, length);
  Meter& meter = copies_.meter;
  meter.count_large(direction, length, 0);
  meter.totals.large_bytes[direction] += length;
  meter.totals.counters.unsplit_bytes[static_cast<std::size_t>(Unsplit::copied)] += length;
}

void Interface::note_fence() {
  for (Endpoint* endpoint : busy_) endpoint->note_fence();
}

void Interface::note_standing(const Standing& standing, std::list<Endpoint*>& own_entry,
                              std::list<Endpoint*>::iterator entry) {
  if (standing.is_held != standing.was_held)
    standing.is_held ? ++held_endpoints_ : --held_endpoints_;
  if (standing.is_busy && !own_entry.empty()) busy_.splice(busy_.end(), own_entry);
  if (!standing.is_busy && own_entry.empty()) own_entry.splice(own_entry.end(), busy_, entry);
  needs_progress_ |= standing.needs_progress;
  if (callback_ != Library::no_callback || !(standing.is_held || standing.needs_progress)) return;
  library_.add_callback(
      worker_, [](void* self) { return static_cast<Interface*>(self)->progress(); }, this, 0,
      &callback_);
}

// A job that computes while it expects its transfers to go on would lose that time.
void Interface::note_visit(std::int64_t now_ns) {
  const std::int64_t since_ns = std::exchange(visited_ns_, now_ns);
  if (since_ns == 0 || now_ns - since_ns <= longest_absence_ns ||
      idle_polls_ >= idle_polls_of_a_loop)
    return;
  is_aside_ = respite_.holds(true, now_ns);
  needs_progress_ = true;
}

unsigned Interface::progress() {
  const bool is_called =
      puller_.is_called.load(std::memory_order_relaxed) && puller_.is_called.exchange(false);
  if (is_progressing_) return needs_progress_ |= is_called, 0;
  if (!std::exchange(needs_progress_, false) && !is_called) {
    ++idle_polls_;
    if (is_holding()) return 0;
    visited_ns_ = 0;
    if (!schedules(Direction::outbound) && !schedules(Direction::inbound))
      library_.remove_callback(worker_, &callback_);
    return 0;
  }

  is_progressing_ = true;
  // The transport takes one completion at a time, and the port need hear only of the last.
  for (std::uint32_t seen = 0; std::exchange(seen, completions_) != completions_;)
    real.progress(&table_);
  look_ = completions_ > 1 || idle_polls_ < idle_polls_of_a_loop ? Look::late : Look::prompt;
  unsigned moved = 0;
  for (std::size_t left = busy_.size(); left > 0 && !busy_.empty(); --left) {
    const std::shared_ptr<Endpoint> endpoint = busy_.front()->shared_from_this();
    busy_.splice(busy_.end(), busy_, busy_.begin());
    moved += static_cast<unsigned>(endpoint->progress());
  }
  if (std::exchange(completions_, 0) > 0) idle_polls_ = 0;
  if (!is_holding()) visited_ns_ = 0;
  is_progressing_ = false;
  return moved;
}

}  // namespace perf_shim::ucx
