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
// A long target suggests a path far slower than the port, where all would count as a crowd.
constexpr double most_bytes_in_target = 128_KiB;
constexpr double pushing_aim_in_targets = 1.8;
// In these, the others give up most of their windows.
constexpr double round_trips_of_push = 16;
// Long enough for the drains of hosts that came together to overlap.
constexpr double round_trips_of_drain = 2;
constexpr std::uint64_t probe_bytes = 256;
// Another's push may spoil a check, so it is repeated, ever more seldom while it finds nothing.
constexpr double least_round_trips_between_checks = 16;
constexpr double check_backoff = 2;

// Half of the error in each round trip: the next one still has samples from before the step.
constexpr double step_gain = 0.5;
// A piece every fourth round trip. Whoever is held at this has met senders that never back off.
constexpr double least_peer_window_bytes = min_piece_bytes / 4.0;
// No crowd that heeds the target keeps such a queue, though it may meet one as it starts.
constexpr double overrun_in_targets = 2.5;
// A responder takes its readers in turn, so a few pieces can outlast a very short target.
constexpr double least_overrun_ns = 20_us;
constexpr double round_trips_in_vain = 256;
constexpr double forgiveness = 1.0 / 8;
// With less, a process that fills its own port with many peers would need timers for them.
constexpr double least_bytes_on_full_port = 4 * min_piece_bytes;
// A thread that wakes late makes up for so many pieces.
constexpr double pieces_made_up = 4;

}  // namespace

double queue_aim_ns(const FabricTerms& terms, double weight, double bytes_per_ns) {
  const double whole_bytes_per_ns = std::min(
      terms.link_bytes_per_ns, most_bytes_in_target / static_cast<double>(terms.target_ns));
  const double ratio = senders_at_half * bytes_per_ns / (weight * whole_bytes_per_ns);
  return static_cast<double>(terms.target_ns) * most_aim_in_targets /
         (1 + std::cbrt(ratio * ratio));
}

double stepped_window(double bytes, double retired_bytes, double excess_ns, double round_trip_ns) {
  return bytes - step_gain * std::min(retired_bytes, bytes) *
                     std::clamp(excess_ns / round_trip_ns, -2.0, 1.0);
}

void PeerWindow::observe(const Sample& sample, const FabricTerms& terms) {
  if (has_given_up()) {
    if (sample.now_ns < phase_ns_) return;
    *this = {};
    return;
  }
  // Hosts that start together take a while to find the idle delay, and their clocks may differ.
  if (base_ns_ == 0) patient_until_ns_ = sample.now_ns + terms.retry_period_ns() / 32;
  if (base_ns_ == 0 || (sample.met_idle_port && sample.delay_ns < base_ns_))
    base_ns_ = std::max(sample.delay_ns, 1.0);
  const double queue_ns = std::max(sample.delay_ns - base_ns_, 0.0);
  queue_ns_ += (queue_ns - queue_ns_) / 8;
  check_base(sample, terms);
  if (phase_ == Phase::draining) return;

  const double round_trip_ns = base_ns_ + queue_ns;
  const double aim_ns = phase_ == Phase::pushing
                            ? pushing_aim_in_targets * static_cast<double>(terms.target_ns)
                            : queue_aim_ns(terms, terms.weight, bytes_ / round_trip_ns);
  double excess_ns = queue_ns - aim_ns;
  if (sample.port_is_full && bytes_ > least_bytes_on_full_port)
    excess_ns = std::max(excess_ns, round_trip_ns / 8);
  if (excess_ns > 0 || was_full_since(sample.posted_ns))
    bytes_ =
        std::clamp<double>(stepped_window(bytes_, sample.retired_bytes, excess_ns, round_trip_ns),
                           least_peer_window_bytes, max_window_bytes);
  check_for_foreign(sample, terms, excess_ns > 0);
}

void PeerWindow::check_base(const Sample& sample, const FabricTerms& terms) {
  const auto target_ns = static_cast<double>(terms.target_ns);
  const auto after = [&](double round_trips) {
    return sample.now_ns + std::llround(round_trips * (base_ns_ + target_ns));
  };
  // Less than this cannot hide the shortest queue that anybody keeps.
  const bool may_hide_queue = base_ns_ > near_round_trip_ns + target_ns / 20;
  const bool has_found_queue = base_ns_ < base_before_push_ns_ - target_ns / 20;
  if (phase_ == Phase::following) {
    if (!may_hide_queue || sample.now_ns < phase_ns_ || !was_full_since(sample.posted_ns)) return;
    phase_ = Phase::pushing;
    phase_ns_ = after(round_trips_of_push);
    base_before_push_ns_ = base_ns_;
    bytes_before_push_ = bytes_;
  } else if (phase_ == Phase::pushing && may_hide_queue) {
    // A queue that falls so far shows that others have begun to drain.
    const bool has_fallen = queue_ns_ > target_ns / 2 && sample.delay_ns - base_ns_ < queue_ns_ / 2;
    if (sample.now_ns < phase_ns_ && !has_found_queue && !has_fallen) return;
    phase_ = Phase::draining;
    has_pushed_others_ = queue_ns_ > target_ns;
    phase_ns_ = sample.now_ns + std::llround(round_trips_of_drain * round_trip_ns());
  } else if (!may_hide_queue || sample.posted_ns >= phase_ns_) {
    phase_ = Phase::following;
    check_backoff_ = has_found_queue ? 1 : check_backoff_ * check_backoff;
    phase_ns_ = after(least_round_trips_between_checks * check_backoff_);
    // If the push has met no queue, its window was that of the path.
    if (has_found_queue || has_pushed_others_) bytes_ = std::min(bytes_, bytes_before_push_);
  }
}

// Backing off is in vain if it ends in starving, or if others often overrun the target anyway.
void PeerWindow::check_for_foreign(const Sample& sample, const FabricTerms& terms,
                                   bool is_too_long) {
  const auto target_ns = static_cast<double>(terms.target_ns);
  const double queue_ns = sample.delay_ns - base_ns_;
  const bool starves = is_too_long && bytes_ < 2 * least_peer_window_bytes;
  const bool is_overrun = queue_ns > std::max({overrun_in_targets * target_ns, least_overrun_ns,
                                               2 * bytes_ / terms.link_bytes_per_ns});
  const auto elapsed_ns =
      static_cast<double>(sample.now_ns - std::exchange(observed_ns_, sample.now_ns));
  // It has sent for no longer than a piece and its pause take.
  const double step_ns =
      std::min(elapsed_ns, sample.delay_ns * std::max(min_piece_bytes / bytes_, 1.0));
  if (sample.now_ns < patient_until_ns_) return;
  in_vain_ns_ =
      std::max(in_vain_ns_ + (starves || is_overrun ? step_ns : -step_ns * forgiveness), 0.0);
  if (in_vain_ns_ <= round_trips_in_vain * (base_ns_ + target_ns)) return;
  phase_ = Phase::given_up;
  phase_ns_ = terms.next_retry_ns(sample.now_ns);
}

void PeerWindow::note_posted(std::uint64_t bytes, std::int64_t now_ns) {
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
  return phase_ == Phase::draining ? probe_bytes
                                   : std::max(static_cast<std::uint64_t>(bytes_), min_piece_bytes);
}

// Full packets where a few fit; below that, a whole number of pieces make the window.
std::uint64_t PeerWindow::piece_bytes() const {
  const std::uint64_t window_bytes = bytes();
  if (window_bytes >= 4 * full_packet_bytes)
    return std::max<std::uint64_t>(window_bytes / 6 / full_packet_bytes, 1) * full_packet_bytes;
  const std::uint64_t pieces = (window_bytes + full_packet_bytes - 1) / full_packet_bytes;
  return window_bytes / pieces / 128 * 128;
}

}  // namespace perf_shim
