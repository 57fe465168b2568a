#include "perf_shim/schedule/paths.hpp"

#include <cmath>

namespace perf_shim {
namespace {

constexpr std::uint32_t most_marks = 32;
// A backlog at our own port that bridges a prompt host's turn-round.
constexpr double port_slack_ns = 1.5 * near_round_trip_ns;
constexpr std::int64_t absence_lasts_ns = 20_ms;
constexpr double longest_wake_up_ns = 100_us;
constexpr double needless_after_ns = 200_us;
constexpr std::int64_t least_stall_ns = 2_ms;
constexpr std::int64_t timer_lingers_ns = 1_ms;

// After a move the windows take about this long to settle.
constexpr double round_trips_before_move = 16;
// A flow stands still while it moves.
constexpr std::int64_t move_times_between_moves = 20;
constexpr std::uint32_t most_blind_moves = 26;

}  // namespace

double LateLooks::least_delay_ns(double delay_ns, std::int64_t now_ns, std::int64_t unwatched_ns) {
  const bool is_new_look = 2 * (now_ns - std::exchange(seen_ns_, now_ns)) > unwatched_ns;
  if (is_new_look) previous_ns_ = std::exchange(present_ns_, delay_ns);
  present_ns_ = std::min(present_ns_, delay_ns);
  return static_cast<double>(unwatched_ns) > near_round_trip_ns
             ? std::min(present_ns_, previous_ns_)
             : delay_ns;
}

void Paths::add(Flow& flow, const PeerId& peer) {
  if (terms_.target_ns == 0) return;
  lines_.reserve(destinations_.size() + 1);
  moving_.reserve(paths_.size() + 1);
  Destination& destination = destinations_.try_emplace(peer, Destination{peer}).first->second;
  Path& path = paths_.try_emplace(&flow, flow, destination).first->second;

  path.write_offs = destination.write_offs;
  flow.path = &path;
}

void Paths::remove(Flow& flow) {
  if (flow.path == nullptr) return;
  Path& path = *std::exchange(flow.path, nullptr);
  if (path.destination.best == &path) path.destination.best = nullptr;
  moving_.include(path, false);
  paths_.erase(&flow);
}

bool Paths::steer(const FabricTerms& terms) {
  const bool has_changed = std::exchange(terms_, terms).is_applied != terms.is_applied;
  if (!has_changed) return false;
  unhindered_ns_ = 0;
  for (auto& [flow, path] : paths_) {
    leave_line(path);
    path.marks.clear();
    moving_.include(path, path.is_moving = false);
  }
  return true;
}

Flow* Paths::update(Flow& flow, const Flow::Progress& progress, std::int64_t now_ns) {
  Path& path = *flow.path;
  Destination& destination = path.destination;
  if (progress.is_busy() != flow.progress.is_busy()) {
    busy_destinations_ -= static_cast<std::size_t>(destination.busy_flows > 0);
    progress.is_busy() ? ++destination.busy_flows : --destination.busy_flows;
    busy_destinations_ += static_cast<std::size_t>(destination.busy_flows > 0);
  }
  // What has been written off counts again once its flow has moved.
  if (path.write_offs != destination.write_offs) path.counted_bytes = 0;
  const bool has_moved = progress.completed_bytes != flow.progress.completed_bytes ||
                         flow.progress.in_flight_bytes == 0;
  if (has_moved) path.write_offs = destination.write_offs;
  if (progress.completed_bytes != flow.progress.completed_bytes || destination.in_flight_bytes == 0)
    destination.progress_ns = now_ns;
  if (path.write_offs == destination.write_offs)
    destination.in_flight_bytes +=
        progress.in_flight_bytes - std::exchange(path.counted_bytes, progress.in_flight_bytes);

  if (!progress.has_work) leave_line(path);
  if (path.is_moving && !progress.is_busy()) moving_.include(path, path.is_moving = false);
  if (path.is_moving && progress.in_flight_bytes == 0) timed_until_ns_ = now_ns + timer_lingers_ns;
  return release(destination, now_ns);
}

void Paths::leave_line(Path& path) {
  if (!path.own_entry.empty()) return;
  Destination& destination = path.destination;
  path.own_entry.splice(path.own_entry.end(), destination.line, path.entry);
  lines_.include(destination, !destination.line.empty());
}

// The one that it releases is served, and that update releases the next.
Flow* Paths::release(Destination& destination, std::int64_t now_ns) {
  if (destination.line.empty()) return nullptr;
  destination.window.note_full(now_ns);
  const std::int64_t opens_ns = destination.window.opens_ns(destination.in_flight_bytes);
  if (opens_ns > now_ns) {
    if (opens_ns != PeerWindow::never) timed_until_ns_ = opens_ns + timer_lingers_ns;
    return nullptr;
  }
  Flow* flow = destination.line.front();
  leave_line(*flow->path);
  return flow;
}

void Paths::write_off_if_stuck(Destination& destination, std::int64_t now_ns) {
  const std::int64_t timeout_ns =
      std::max<std::int64_t>(least_stall_ns, std::llround(4 * destination.window.round_trip_ns()));
  if (destination.in_flight_bytes == 0 || now_ns - destination.progress_ns < timeout_ns) return;
  ++destination.write_offs;
  destination.in_flight_bytes = 0;
}

bool Paths::holds(const Flow& flow) const {
  if (!are_applied()) return false;
  const Path& path = *flow.path;
  const auto in_flight_bytes = static_cast<double>(flow.progress.in_flight_bytes);
  const bool is_written_off = path.write_offs != path.destination.write_offs && in_flight_bytes > 0;
  return path.own_entry.empty() || path.is_moving || is_written_off ||
         in_flight_bytes >= path.window_bytes;
}

bool Paths::admit(Flow& flow, Grant& grant, std::int64_t now_ns) {
  Path& path = *flow.path;
  Destination& destination = path.destination;
  const PeerWindow& window = destination.window;
  grant.refills = 0;
  if (holds(flow)) return false;
  if (window.has_given_up()) return true;
  if (window.opens_ns(destination.in_flight_bytes) > now_ns) {
    destination.line.splice(destination.line.end(), path.own_entry);
    lines_.include(destination, true);
    release(destination, now_ns);
    unhindered_ns_ = 0;
    return false;
  }
  const auto path_bytes = static_cast<std::uint64_t>(path.window_bytes);
  const std::uint64_t window_bytes = std::min(window.bytes(), path_bytes);
  const std::uint64_t piece_bytes =
      std::min({window.piece_bytes(), std::max(path_bytes / 2 / 128 * 128, min_piece_bytes),
                grant.piece_bytes});
  const std::uint64_t room_bytes =
      std::min(window.bytes() - destination.in_flight_bytes - window.piece_bytes() / 2,
               path_bytes - flow.progress.in_flight_bytes);
  // Its siblings get their part of it.
  grant.room_bytes = std::clamp<std::uint64_t>(
      std::min(room_bytes, window_bytes / destination.busy_flows), 1, grant.room_bytes);
  grant.window_bytes = std::min(grant.window_bytes, window_bytes);
  grant.path_bytes = std::min(grant.path_bytes, window_bytes);
  grant.piece_bytes = piece_bytes;
  grant.whole_bytes = std::min(grant.whole_bytes, piece_bytes + piece_bytes / 4);
  grant.signal_bytes = std::min(grant.signal_bytes, window.piece_bytes());
  return true;
}

void Paths::served(Flow& flow, std::uint64_t bytes, std::int64_t now_ns) {
  if (bytes == 0) return;
  Path& path = *flow.path;
  path.destination.window.note_posted(bytes, now_ns);
  const double sending_ns = static_cast<double>(bytes) / terms_.link_bytes_per_ns;
  const double backlog_ns = std::max(wire_free_ns_, 0.0) -
                            static_cast<double>(now_ns - std::exchange(wire_seen_ns_, now_ns));
  wire_free_ns_ = std::max(backlog_ns, 0.0) + sending_ns;
  // With several peers, a long backlog would not pass in the order that we reckon with.
  const auto bridged_ns = static_cast<double>(busy_destinations_ == 1 ? absence_ns_ : 0);
  if (backlog_ns <= port_slack_ns + sending_ns + bridged_ns) wire_had_room_ns_ = now_ns;
  if (backlog_ns <= 0) wire_was_idle_ns_ = now_ns;

  const bool is_queued = path.destination.window.has_given_up() || is_congested(flow);
  unhindered_ns_ = is_queued ? 0 : unhindered_ns_ + sending_ns;
  report_.was_needless |= unhindered_ns_ > needless_after_ns;

  if (path.marks.size() == most_marks || !path.marks.reserve(1)) return;
  path.marks.push_back() = {now_ns,
                            flow.progress.completed_bytes + flow.progress.in_flight_bytes + bytes,
                            wire_free_ns_, backlog_ns <= 0};
}

// How much of a delay may be the host's.
double Paths::lateness_ns(const Flow& flow, const Timing& timing, std::int64_t now_ns,
                          std::int64_t unwatched_ns) {
  if (unwatched_ns >= absence_ns_ || now_ns >= absence_expiry_ns_) {
    absence_ns_ = std::min<std::int64_t>(unwatched_ns, 2 * std::llround(longest_wake_up_ns));
    absence_expiry_ns_ = now_ns + absence_lasts_ns;
  }
  const auto unwatched = static_cast<double>(unwatched_ns);
  if (unwatched_ns == 0 || unwatched > 2 * near_round_trip_ns) waited_ns_ = now_ns;
  // A thread that never has to wait is itself what they queue for.
  if (waited_ns_ < timing.posted_ns) return static_cast<double>(now_ns - timing.posted_ns);
  const PeerWindow& window = flow.path->destination.window;
  if (flow.path->destination.in_flight_bytes == 0)
    return timing.was_relayed ? std::min(unwatched, longest_wake_up_ns) : unwatched;
  // Had it come much earlier, the next completion would be here too.
  return std::min(unwatched, window.round_trip_ns() * static_cast<double>(window.piece_bytes()) /
                                 static_cast<double>(window.bytes())) /
         2;
}

void Paths::observe(Flow& flow, const Timing& timing, std::int64_t now_ns,
                    std::int64_t unwatched_ns) {
  Path& path = *flow.path;
  PeerWindow& window = path.destination.window;
  const std::uint64_t completed_bytes = flow.progress.completed_bytes;
  const double retired_bytes =
      static_cast<double>(completed_bytes - std::exchange(path.observed_bytes, completed_bytes));
  while (!path.marks.empty() && path.marks.front().posted_ns < timing.posted_ns)
    path.marks.pop_front();
  while (path.marks.size() > 1 && path.marks.front().end_bytes < completed_bytes)
    path.marks.pop_front();
  const bool is_marked = !path.marks.empty() && path.marks.front().posted_ns == timing.posted_ns &&
                         path.marks.front().end_bytes >= completed_bytes;
  if (!is_marked && !window.has_given_up()) return;
  const Path::Mark mark = is_marked ? path.marks.front() : Path::Mark{.end_bytes = completed_bytes};

  const double own_ns =
      std::max<double>(mark.end_ns - static_cast<double>(mark.end_bytes - completed_bytes) /
                                         terms_.link_bytes_per_ns,
                       timing.held_ns);
  const double seen_ns = static_cast<double>(now_ns - timing.posted_ns) - own_ns;
  double delay_ns = path.destination.late_looks.least_delay_ns(
      seen_ns - lateness_ns(flow, timing, now_ns, unwatched_ns), now_ns, unwatched_ns);
  // The NIC takes its QPs in turn, so with a backlog at the port we do not know whose wait it was.
  const bool has_filled_link = wire_was_idle_ns_ <= timing.posted_ns &&
                               wire_free_ns_ > static_cast<double>(now_ns - wire_seen_ns_);
  // A backlog of READs stands at the responder, where it keeps other readers out.
  const double doubt_ns = timing.direction == Direction::outbound
                              ? wire_free_ns_
                              : std::min(wire_free_ns_, static_cast<double>(terms_.target_ns) / 5);
  delay_ns =
      std::max(delay_ns - (has_filled_link ? doubt_ns : 0), std::min(seen_ns, window.base_ns()));
  const double path_ns =
      window.base_ns() > 0
          ? follow_path(path, std::max(delay_ns - window.base_ns(), 0.0), retired_bytes, now_ns)
          : 0;
  const bool port_is_full = wire_had_room_ns_ < timing.posted_ns;
  window.observe({.posted_ns = timing.posted_ns,
                  .now_ns = now_ns,
                  .delay_ns = window.base_ns() > 0 ? std::max(delay_ns - path_ns,
                                                              std::min(delay_ns, window.base_ns()))
                                                   : seen_ns,
                  .retired_bytes = retired_bytes,
                  .met_idle_port = mark.met_idle_port,
                  .port_is_full = port_is_full},
                 terms_);

  const bool has_slack = wire_was_idle_ns_ >= timing.posted_ns;
  const bool is_held = path_ns > 0 || (window.was_full_since(timing.posted_ns) && has_slack &&
                                       is_long(window.queue_ns()));
  if (window.has_given_up() || is_held) {
    const Congestion own = path_ns > 0 ? Congestion::on_path : Congestion::at_peer;
    report_.held_by.take_worse({window.has_given_up() ? Congestion::foreign : own,
                                path.destination.id, std::llround(path.queue_ns)});
  }
  if (terms_.moves_paths && flow.may_move && !path.is_moving) consider_move(path, now_ns);
}

// Returns the part of the flow's queue that its siblings do not meet.
double Paths::follow_path(Path& path, double queue_ns, double retired_bytes, std::int64_t now_ns) {
  Destination& destination = path.destination;
  const double round_trip_ns = destination.window.base_ns() + queue_ns;
  path.queue_ns += (queue_ns - path.queue_ns) / 16;
  const bool is_stale = destination.best == nullptr ||
                        static_cast<double>(now_ns - destination.best_seen_ns) > 4 * round_trip_ns;
  if (is_stale || destination.best == &path || path.queue_ns < destination.best_queue_ns) {
    destination.best = &path;
    destination.best_queue_ns = path.queue_ns;
    destination.best_seen_ns = now_ns;
  }
  const auto most_bytes = static_cast<double>(destination.window.bytes());
  const bool is_apart =
      is_long(path.queue_ns - destination.best_queue_ns) && !destination.window.has_given_up();
  if (!is_apart) {
    path.window_bytes = path.window_bytes < most_bytes
                            ? path.window_bytes + std::min(retired_bytes, path.window_bytes) / 4
                            : max_window_bytes;
    return 0;
  }
  const double bytes = std::min(path.window_bytes, most_bytes);
  const double aim_ns = queue_aim_ns(
      terms_, terms_.weight / static_cast<double>(std::max<std::size_t>(destination.busy_flows, 1)),
      bytes / round_trip_ns);
  path.window_bytes =
      std::max<double>(stepped_window(bytes, retired_bytes,
                                      queue_ns - destination.best_queue_ns - aim_ns, round_trip_ns),
                       min_piece_bytes);
  return path.queue_ns - destination.best_queue_ns;
}

// Siblings that are all slow may each have a crowded path, or one crowded peer. Only a move can
// tell, so such blind ones thin out. Chance keeps those that share a path from leaving it together.
void Paths::consider_move(Path& path, std::int64_t now_ns) {
  if (!is_long(path.queue_ns) || wire_was_idle_ns_ < path.queued_since_ns - timer_lingers_ns) {
    path.queued_since_ns = now_ns;
    return;
  }
  const Destination& destination = path.destination;
  const bool is_blind = is_long(destination.best_queue_ns);
  const double wait_ns = std::max(round_trips_before_move * (destination.window.base_ns() +
                                                             static_cast<double>(terms_.target_ns)),
                                  static_cast<double>(move_times_between_moves * path.move_ns));
  const double chance =
      std::ldexp(static_cast<double>(
                     static_cast<std::uint64_t>(path.queued_since_ns) * 0x9e3779b97f4a7c15U >> 40U),
                 -24);
  if (static_cast<double>(now_ns - path.queued_since_ns) <
      std::ldexp(wait_ns * (1 + 3 * chance), is_blind ? static_cast<int>(path.blind_moves / 2) : 0))
    return;
  path.blind_moves = is_blind ? std::min(path.blind_moves + 1, most_blind_moves) : 0;
  path.queued_since_ns = now_ns;
  moving_.include(path, path.is_moving = true);
}

Flow* Paths::next_to_move() const {
  Flow* found = nullptr;
  moving_.for_each([&](const Path& path) {
    if ((*path.entry)->progress.in_flight_bytes == 0) found = *path.entry;
  });
  return found;
}

void Paths::end_move(Flow& flow, std::int64_t now_ns) {
  Path& path = *flow.path;
  moving_.include(path, path.is_moving = false);
  path.move_ns = now_ns - std::exchange(path.queued_since_ns, now_ns);
  path.queue_ns = path.destination.best_queue_ns;
}

std::int64_t Paths::timer_ns(std::int64_t now_ns) const {
  std::int64_t due_ns = PeerWindow::never;
  lines_.for_each([&](const Destination& destination) {
    const PeerWindow& window = destination.window;
    if (window.keeps_time())
      due_ns = std::min<std::int64_t>({due_ns, window.opens_ns(destination.in_flight_bytes),
                                       now_ns + std::llround(window.round_trip_ns())});
  });
  return due_ns == PeerWindow::never ? terms_.target_ns : due_ns - now_ns;
}

}  // namespace perf_shim
