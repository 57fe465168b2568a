#include "perf_shim/schedule/paths.hpp"

#include <cmath>

#include "perf_shim/base/hash.hpp"

namespace perf_shim {
namespace {

constexpr double needless_after_ns = 200_us;
constexpr std::int64_t least_stall_ns = 2_ms;
constexpr std::int64_t timer_lingers_ns = 1_ms;

// After a move the windows take about this long to settle.
constexpr double round_trips_before_move = 16;
// A flow stands still while it moves.
constexpr std::int64_t move_times_between_moves = 20;
constexpr std::uint32_t blind_moves_to_double_wait = 4;
constexpr std::uint32_t most_blind_moves = 13 * blind_moves_to_double_wait;

// Longer pieces would blur the difference between paths, and shorter ones cost too much CPU time.
std::uint64_t most_piece_bytes(const FabricTerms& terms) {
  if (!terms.moves_paths) return max_window_bytes;
  return full_packets(static_cast<std::uint64_t>(
      std::max(terms.bytes_in_target() / 8, terms.link_bytes_per_ns * 1100)));
}

}  // namespace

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
  gauge_.steer(terms);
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
  if (progress.is_busy() != flow.progress.is_busy())
    gauge_.count_busy_flow(destination.pipe, progress.is_busy());
  // What has been written off counts again once its flow has moved.
  if (path.write_offs != destination.write_offs) path.counted_bytes = 0;
  const bool has_moved = progress.completed_bytes != flow.progress.completed_bytes ||
                         flow.progress.in_flight_bytes == 0;
  if (has_moved) path.write_offs = destination.write_offs;
  if (progress.completed_bytes != flow.progress.completed_bytes ||
      destination.pipe.in_flight_bytes == 0)
    destination.progress_ns = now_ns;
  if (path.write_offs == destination.write_offs)
    destination.pipe.in_flight_bytes +=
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
  const std::int64_t opens_ns = destination.window.opens_ns(destination.pipe.in_flight_bytes);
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
  if (destination.pipe.in_flight_bytes == 0 || now_ns - destination.progress_ns < timeout_ns)
    return;
  ++destination.write_offs;
  destination.pipe.in_flight_bytes = 0;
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
  if (window.opens_ns(destination.pipe.in_flight_bytes) > now_ns) {
    destination.line.splice(destination.line.end(), path.own_entry);
    lines_.include(destination, true);
    release(destination, now_ns);
    unhindered_ns_ = 0;
    return false;
  }
  const auto path_bytes = static_cast<std::uint64_t>(path.window_bytes);
  const std::uint64_t window_bytes = std::min(window.bytes(), path_bytes);
  const std::uint64_t signal_bytes = std::min(window.piece_bytes(), most_piece_bytes(terms_));
  const std::uint64_t piece_bytes = std::min(
      {signal_bytes, std::max(aligned_piece(path_bytes / 2), min_piece_bytes), grant.piece_bytes});
  const std::uint64_t room_bytes =
      std::min(window.bytes() - destination.pipe.in_flight_bytes - window.piece_bytes() / 2,
               path_bytes - flow.progress.in_flight_bytes);
  // Its siblings get their part of it.
  grant.room_bytes = std::clamp<std::uint64_t>(
      std::min(room_bytes, window_bytes / destination.pipe.busy_flows), 1, grant.room_bytes);
  grant.window_bytes = std::min(grant.window_bytes, window_bytes);
  grant.path_bytes = std::min(grant.path_bytes, window_bytes);
  grant.piece_bytes = piece_bytes;
  grant.whole_bytes = std::min(grant.whole_bytes, piece_bytes + piece_bytes / 4);
  grant.signal_bytes = std::min(grant.signal_bytes, signal_bytes);
  return true;
}

void Paths::served(Flow& flow, std::uint64_t bytes, std::int64_t now_ns) {
  if (bytes == 0) return;
  Path& path = *flow.path;
  path.destination.window.note_posted(bytes, now_ns);
  const double sending_ns =
      gauge_.note_posted(flow, path.marks, path.destination.pipe, bytes, now_ns);
  sent_bytes_ += bytes;
  const bool is_queued = path.destination.window.has_given_up() || is_congested(flow);
  unhindered_ns_ = is_queued ? 0 : unhindered_ns_ + sending_ns;
  report_.was_needless |= unhindered_ns_ > needless_after_ns;
}

void Paths::observe(Flow& flow, const Timing& timing, std::int64_t now_ns,
                    std::int64_t unwatched_ns) {
  Path& path = *flow.path;
  Destination& destination = path.destination;
  PeerWindow& window = destination.window;
  const std::uint64_t completed_bytes = flow.progress.completed_bytes;
  const auto retired_bytes =
      static_cast<double>(completed_bytes - std::exchange(path.observed_bytes, completed_bytes));
  auto sample = gauge_.read({timing, now_ns, unwatched_ns, completed_bytes, retired_bytes},
                            path.marks, destination.pipe, window);
  window.retry_if_due(now_ns);
  if (window.has_given_up())
    report_.held_by.take_worse({Congestion::foreign, destination.id, std::llround(path.queue_ns)});
  if (!sample) return;

  const double queue_ns =
      window.base_ns() > 0 ? std::max(sample->delay_ns - window.base_ns(), 0.0) : 0;
  const double path_ns =
      window.is_in_roll_call()
          ? 0
          : std::min(follow_path(path, queue_ns, retired_bytes, now_ns), queue_ns);
  sample->delay_ns -= path_ns;
  if (terms_.moves_paths && flow.may_move && !path.is_moving) consider_move(path, now_ns);
  if (window.has_given_up()) return;
  window.observe(*sample, terms_);
  if (path_ns > 0 || window.is_held(*sample, terms_)) {
    report_.held_by.take_worse({path_ns > 0 ? Congestion::on_path : Congestion::at_peer,
                                destination.id, std::llround(path.queue_ns)});
  }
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
  const bool is_apart = terms_.is_long(path.queue_ns - destination.best_queue_ns) &&
                        !destination.window.has_given_up();
  if (!is_apart) {
    path.window_bytes = path.window_bytes < most_bytes
                            ? path.window_bytes + std::min(retired_bytes, path.window_bytes) / 4
                            : max_window_bytes;
    return 0;
  }
  const double bytes = std::min(path.window_bytes, most_bytes);
  const double aim_ns = queue_aim_ns(
      terms_,
      terms_.weight / static_cast<double>(std::max<std::size_t>(destination.pipe.busy_flows, 1)),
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
  const Path::Tally now{now_ns, path.observed_bytes, sent_bytes_};
  if (!terms_.is_long(path.queue_ns)) {
    path.queued_since = now;
    return;
  }
  const Destination& destination = path.destination;
  const bool is_blind = terms_.is_long(destination.best_queue_ns);
  const Path::Tally then = path.queued_since;
  const auto queued_ns = static_cast<double>(now_ns - then.time_ns);
  const double wait_ns =
      std::max(round_trips_before_move * (destination.window.base_ns() + terms_.target()),
               static_cast<double>(move_times_between_moves * path.move_ns));
  if (queued_ns <
      std::ldexp(wait_ns * (1 + 3 * chance_from(then.time_ns)),
                 is_blind ? static_cast<int>(path.blind_moves / blind_moves_to_double_wait) : 0))
    return;
  path.queued_since = now;
  // No other path would make a full port faster, or give a flow more than its part of it.
  const double link_bytes = queued_ns * terms_.link_bytes_per_ns;
  if (static_cast<double>(now.port_bytes - then.port_bytes) > 0.9 * link_bytes ||
      static_cast<double>(now.flow_bytes - then.flow_bytes) >
          0.8 * link_bytes * gauge_.part_of_flow(destination.pipe))
    return;
  path.blind_moves = is_blind ? std::min(path.blind_moves + 1, most_blind_moves) : 0;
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
  path.move_ns = now_ns - path.queued_since.time_ns;
  path.queued_since = {now_ns, path.observed_bytes, sent_bytes_};
  path.queue_ns = path.destination.best_queue_ns;
}

std::int64_t Paths::timer_ns(std::int64_t now_ns) const {
  std::int64_t due_ns = PeerWindow::never;
  lines_.for_each([&](const Destination& destination) {
    const PeerWindow& window = destination.window;
    if (window.keeps_time())
      due_ns = std::min<std::int64_t>({due_ns, window.opens_ns(destination.pipe.in_flight_bytes),
                                       now_ns + std::llround(window.round_trip_ns())});
  });
  return due_ns == PeerWindow::never ? terms_.target_ns : due_ns - now_ns;
}

}  // namespace perf_shim
