#include "perf_shim/schedule/peer_window.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace perf_shim {
namespace {

// The aim rises from a quarter of the target for a lone sender, through the target for twenty,
// toward this many. In between it gains a quarter of the target for each e-fold of senders, so an
// error in the idle delay of a fortieth of the target costs a tenth in fairness.
constexpr double most_aim_in_targets = 1.75;
constexpr double senders_at_half = 14;
constexpr std::uint64_t probe_bytes = cut_alignment_bytes;

// Half of the error in each round trip: the next one still has samples from before the step.
constexpr double step_gain = 0.5;
// A piece every sixteenth round trip. Whoever is held at this has met senders that never back off.
constexpr double least_peer_window_bytes = min_piece_bytes / 16.0;
// No crowd that heeds the target keeps such a queue, though it may meet one as it starts.
constexpr double overrun_in_targets = 2.5;
// A responder takes its readers in turn, so a few pieces can outlast a very short target.
constexpr double least_overrun_ns = 20_us;
constexpr double round_trips_in_vain = 256;
constexpr double forgiveness = 1.0 / 8;
constexpr int most_unanswered_calls = 3;
// With less, a process that fills its own port with many peers would need timers for them.
constexpr double least_bytes_on_full_port = 4 * min_piece_bytes;
// A thread that wakes late makes up for so many pieces.
constexpr double pieces_made_up = 4;

}  // namespace

double queue_aim_ns(const FabricTerms& terms, double weight, double bytes_per_ns) {
  const double whole_bytes_per_ns = terms.bytes_in_target() / terms.target();
  const double ratio = senders_at_half * bytes_per_ns / (weight * whole_bytes_per_ns);
  return terms.target() * most_aim_in_targets / (1 + std::cbrt(ratio * ratio));
}

double stepped_window(double bytes, double retired_bytes, double excess_ns, double round_trip_ns) {
  return bytes - step_gain * std::min(retired_bytes, bytes) *
                     std::clamp(excess_ns / round_trip_ns, -2.0, 1.0);
}

void PeerWindow::observe(const Sample& sample, const FabricTerms& terms) {
  if (sample.posted_ns < retried_ns_) return;  // it waited behind our own backlog
  // Hosts that start together take a while to settle, and their clocks may differ.
  if (observed_ns_ == 0) patient_until_ns_ = sample.now_ns + terms.retry_period_ns() / 32;
  if (base_ns_ == 0 || sample.delay_ns < base_ns_) base_ns_ = std::max(sample.delay_ns, 1.0);
  const double queue_ns = std::max(sample.delay_ns - base_ns_, 0.0);
  queue_ns_ += (queue_ns - queue_ns_) / 8;
  // It has sent for no longer than a piece and its pause take.
  const double sending_ns =
      std::min(static_cast<double>(sample.now_ns - std::exchange(observed_ns_, sample.now_ns)),
               sample.delay_ns * std::max(min_piece_bytes / bytes_, 1.0));

  // Less than this cannot hide the shortest queue that anybody keeps.
  const bool may_hide_queue = base_ns_ > near_round_trip_ns + terms.target() / 20;
  const bool was_full = full_ns_ >= sample.posted_ns;
  roll_call_.observe({sample.posted_ns, sample.now_ns, sample.delay_ns, sample.doubt_ns, base_ns_,
                      std::min(sample.retired_bytes / bytes_, 1.0), sending_ns,
                      (may_hide_queue && was_full) || is_held(sample, terms)},
                     terms);
  if (is_in_roll_call()) return;

  const double round_trip_ns = base_ns_ + queue_ns;
  const double bytes_per_ns = std::min(bytes_ / round_trip_ns, terms.link_bytes_per_ns);
  double excess_ns = queue_ns - queue_aim_ns(terms, terms.weight, bytes_per_ns);
  if (sample.port_is_full && bytes_ > least_bytes_on_full_port)
    excess_ns = std::max(excess_ns, round_trip_ns / 8);
  if (excess_ns > 0 || was_full)
    bytes_ =
        std::clamp<double>(stepped_window(bytes_, sample.retired_bytes, excess_ns, round_trip_ns),
                           least_peer_window_bytes, max_window_bytes);
  if (is_overrun(sample, terms, sending_ns) ||
      (is_held(sample, terms) && roll_call_.unanswered_calls() >= most_unanswered_calls))
    retry_ns_ = terms.next_retry_ns(sample.now_ns);
}

// The idle delay stays, since the queue that it gave up on may never end.
void PeerWindow::retry_if_due(std::int64_t now_ns) {
  if (!has_given_up() || now_ns < retry_ns_) return;
  base_ns_ = std::exchange(*this, {}).base_ns_;
  retried_ns_ = now_ns;
}

// Whether others have kept more than any crowd that heeds the target, for long or often.
bool PeerWindow::is_overrun(const Sample& sample, const FabricTerms& terms, double sending_ns) {
  const double long_round_trip_ns = base_ns_ + terms.target();
  const bool is_too_long =
      bytes_ < 2 * least_peer_window_bytes ||
      sample.delay_ns - base_ns_ > std::max({overrun_in_targets * terms.target(), least_overrun_ns,
                                             2 * bytes_ / terms.link_bytes_per_ns});
  if (!is_too_long) borne_ns_ = sample.now_ns;
  if (sample.now_ns < patient_until_ns_) return false;
  // A newcomer's first burst soon passes.
  const bool lasts = static_cast<double>(sample.now_ns - borne_ns_) > 16 * long_round_trip_ns;
  const double weight = lasts ? 1 : is_too_long ? 2 * forgiveness : -forgiveness;
  overrun_ns_ = std::max(overrun_ns_ + weight * sending_ns, 0.0);
  return overrun_ns_ > round_trips_in_vain * long_round_trip_ns;
}

void PeerWindow::note_posted(std::uint64_t bytes, std::int64_t now_ns) {
  roll_call_.note_posted(bytes, now_ns);
  if (!keeps_time()) return;
  // A request that cannot be cut pauses no longer than a piece.
  const double interval_ns =
      round_trip_ns() * static_cast<double>(std::min(bytes, min_piece_bytes)) / bytes_;
  next_piece_ns_ =
      std::max<std::int64_t>(next_piece_ns_, now_ns - std::llround(pieces_made_up * interval_ns)) +
      std::llround(interval_ns);
}

std::int64_t PeerWindow::opens_ns(std::uint64_t in_flight_bytes) const {
  if (in_flight_bytes > 0) return in_flight_bytes + piece_bytes() / 2 < bytes() ? 0 : never;
  return keeps_time() ? next_piece_ns_ : 0;
}

std::uint64_t PeerWindow::bytes() const {
  if (has_given_up()) return max_window_bytes;
  if (roll_call_.phase() == RollCall::Phase::pausing) return probe_bytes;
  return std::max(static_cast<std::uint64_t>(bytes_), min_piece_bytes) + roll_call_.burst_bytes();
}

// Full packets where a few fit; below that, a whole number of pieces make the window.
std::uint64_t PeerWindow::piece_bytes() const {
  const std::uint64_t window_bytes = bytes();
  if (window_bytes >= 4 * full_packet_bytes) return full_packets(window_bytes / 6);
  const std::uint64_t pieces = (window_bytes + full_packet_bytes - 1) / full_packet_bytes;
  return aligned_piece(window_bytes / pieces);
}

}  // namespace perf_shim
