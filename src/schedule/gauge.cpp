#include "perf_shim/schedule/gauge.hpp"

namespace perf_shim {
namespace {

constexpr std::uint32_t most_marks = 32;
// A backlog at our own port that bridges a prompt host's turn-round.
constexpr double port_slack_ns = 1.5 * near_round_trip_ns;
constexpr std::int64_t absence_lasts_ns = 20_ms;
constexpr std::int64_t longest_wake_up_ns = 100_us;

const Gauge::Mark* mark_of(const Gauge::Completion& completion, Gauge::Marks& marks) {
  const std::int64_t posted_ns = completion.timing.posted_ns;
  while (!marks.empty() && marks.front().posted_ns < posted_ns) marks.pop_front();
  while (marks.size() > 1 && marks.front().end_bytes < completion.completed_bytes)
    marks.pop_front();
  const bool fits = !marks.empty() && marks.front().posted_ns == posted_ns &&
                    marks.front().end_bytes >= completion.completed_bytes;
  return fits ? &marks.front() : nullptr;
}

}  // namespace

void Gauge::count_busy_flow(Pipe& pipe, bool is_busy) {
  busy_pipes_ -= static_cast<std::size_t>(pipe.busy_flows > 0);
  is_busy ? ++pipe.busy_flows : --pipe.busy_flows;
  busy_pipes_ += static_cast<std::size_t>(pipe.busy_flows > 0);
}

double Gauge::note_posted(const Flow& flow, Marks& marks, Pipe& pipe, std::uint64_t bytes,
                          std::int64_t now_ns) {
  const double sending_ns = static_cast<double>(bytes) / terms_.link_bytes_per_ns;
  const double ahead_ns = backlog_ns(now_ns);
  posted_ns_ = now_ns;
  backlog_ns_ = std::max(ahead_ns, 0.0) + sending_ns;
  // With several peers, a long backlog would not pass in the order that we reckon with.
  const double bridged_ns = busy_pipes_ == 1 ? bridge_ns_ : 0;
  if (ahead_ns <= port_slack_ns + sending_ns + bridged_ns) had_room_ns_ = now_ns;
  if (ahead_ns <= 0) was_idle_ns_ = now_ns;

  enter_look(pipe);
  pipe.posted_in_look_bytes += bytes;
  if (marks.size() < most_marks && marks.reserve(1)) {
    marks.push_back() = {now_ns,
                         flow.progress.completed_bytes + flow.progress.in_flight_bytes + bytes,
                         backlog_ns_, ahead_ns <= 0};
  }
  return sending_ns;
}

std::optional<PeerWindow::Sample> Gauge::read(const Completion& completion, Marks& marks,
                                              Pipe& pipe, const PeerWindow& window) {
  const auto& [timing, now_ns, unwatched_ns, completed_bytes, retired_bytes] = completion;
  note_look(now_ns, unwatched_ns);
  enter_look(pipe);
  plan_bridge(completion, pipe);
  const Mark* mark = mark_of(completion, marks);
  if (mark == nullptr) return std::nullopt;

  const double own_ns =
      std::max<double>(mark->end_ns - static_cast<double>(mark->end_bytes - completed_bytes) /
                                          terms_.link_bytes_per_ns,
                       timing.held_ns);
  const double seen_ns = static_cast<double>(now_ns - timing.posted_ns) - own_ns;
  // The NIC takes its QPs in turn, so with a backlog at the port we do not know whose wait it was.
  const bool has_filled_link = was_idle_ns_ <= timing.posted_ns && backlog_ns(now_ns) > 0;
  // READ data waits at the responder, in the queue that all its readers share.
  const bool is_read = timing.direction == Direction::inbound;
  double delay_ns = seen_ns;
  if (has_filled_link && busy_pipes_ > 1) {
    // A reader that overlooked all of it would starve the responder's own WRITEs.
    delay_ns -= is_read ? backlog_ns_ / 2 : backlog_ns_;
  } else if (has_filled_link) {
    // But all that has left the port is on the path. Each sibling's next piece may have arrived.
    const double arrived_bytes =
        static_cast<double>(std::max<std::size_t>(pipe.busy_flows, 1) - 1) * retired_bytes;
    delay_ns =
        (static_cast<double>(pipe.in_flight_bytes) - arrived_bytes) / terms_.link_bytes_per_ns -
        (is_read ? std::min(backlog_ns(now_ns), std::max(bridge_ns_ - port_slack_ns, 0.0)) +
                       terms_.target() / 4
                 : backlog_ns(now_ns));
  } else if (is_read) {
    delay_ns += std::min(own_ns - timing.held_ns, 0.4 * terms_.target()) - terms_.target() / 4;
  }
  delay_ns -= lateness_ns(completion, pipe, window);

  // Of the completions that one late look finds, only the last has a true delay.
  pipe.least_ns = std::min(pipe.least_ns, delay_ns);
  if (static_cast<double>(unwatched_ns_) > near_round_trip_ns)
    delay_ns = std::min(pipe.least_ns, pipe.least_before_ns);
  // Only what was really seen may lower the idle delay.
  const double floor_ns =
      mark->met_idle_port ? std::min(seen_ns, window.base_ns()) : window.base_ns();
  const double piece_ns = static_cast<double>(window.piece_bytes()) / terms_.link_bytes_per_ns;
  return PeerWindow::Sample{
      .posted_ns = timing.posted_ns,
      .now_ns = now_ns,
      .delay_ns = window.base_ns() > 0 ? std::max(delay_ns, floor_ns) : seen_ns,
      .doubt_ns = most_lateness_ns(timing) + (has_filled_link ? piece_ns : 0),
      .retired_bytes = retired_bytes,
      .port_had_slack = was_idle_ns_ >= timing.posted_ns,
      .port_is_full = had_room_ns_ < timing.posted_ns};
}

// A poll may leave completions behind, so those that follow it closely belong to the same look.
void Gauge::note_look(std::int64_t now_ns, std::int64_t unwatched_ns) {
  if (unwatched_ns == 0 || 4 * (now_ns - look_ns_) > away_ns_) {
    look_ns_ = now_ns;
    away_ns_ = unwatched_ns;
    found_bytes_ = 0;
  }
  unwatched_ns_ = std::max(unwatched_ns, away_ns_ + now_ns - look_ns_);
  if (unwatched_ns == 0 || static_cast<double>(unwatched_ns) > 2 * near_round_trip_ns)
    waited_ns_ = now_ns;
}

// Two completions that come together look late, too. An absence that matters lets the pipe run dry.
void Gauge::plan_bridge(const Completion& completion, const Pipe& pipe) {
  found_bytes_ += completion.retired_bytes;
  const double needed_ns =
      pipe.has_run_dry()
          ? std::min({static_cast<double>(unwatched_ns_),
                      2 * found_bytes_ / terms_.link_bytes_per_ns, 2.0 * longest_wake_up_ns})
          : 0;
  if (needed_ns < bridge_ns_ && completion.now_ns < bridge_expiry_ns_) return;
  bridge_ns_ = std::max(needed_ns, bridge_ns_ / 2);
  bridge_expiry_ns_ = completion.now_ns + absence_lasts_ns;
}

void Gauge::enter_look(Pipe& pipe) const {
  if (std::exchange(pipe.look_ns, look_ns_) == look_ns_) return;
  pipe.posted_in_look_bytes = 0;
  constexpr double none = std::numeric_limits<double>::max();
  if (pipe.least_ns < none) pipe.least_before_ns = std::exchange(pipe.least_ns, none);
}

// A thread that slept was woken for the completion.
double Gauge::most_lateness_ns(const Timing& timing) const {
  return static_cast<double>(timing.was_relayed ? std::min(unwatched_ns_, longest_wake_up_ns)
                                                : unwatched_ns_);
}

// How much of a delay may be the host's.
double Gauge::lateness_ns(const Completion& completion, const Pipe& pipe,
                          const PeerWindow& window) const {
  const Timing& timing = completion.timing;
  // A thread that never has to wait is itself what they queue for.
  if (waited_ns_ < timing.posted_ns)
    return static_cast<double>(completion.now_ns - timing.posted_ns);
  if (pipe.has_run_dry()) return most_lateness_ns(timing);
  // Had it come much earlier, the next completion would be here too.
  const double piece_ns = window.round_trip_ns() * static_cast<double>(window.piece_bytes()) /
                          static_cast<double>(window.bytes());
  return std::min(static_cast<double>(unwatched_ns_), piece_ns) / 2;
}

}  // namespace perf_shim
