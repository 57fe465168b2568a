#include "perf_shim/schedule/peer_window.hpp"

#include <algorithm>
#include <cmath>

namespace perf_shim {
namespace {

// The aim rises from a quarter of the target for a lone sender, through three quarters for ten,
// toward this many. In between it gains a fifth of the target for each e-fold of senders, so an
// error in the idle delay of a fiftieth of the target costs a tenth in fairness.
constexpr double most_aim_in_targets = 1.5;
constexpr double senders_at_half = 10;
constexpr double pushing_aim_in_targets = 1.75;
// The others each give up a sixth of their window in one, and so nine tenths in these.
constexpr double round_trips_of_push = 12;
constexpr double round_trips_between_pushes = 64;
constexpr int probes_of_drain = 2;

// Half of the error in each round trip: the next one still has samples from before the step.
constexpr double step_gain = 0.5;
// A piece every fourth round trip. Whoever is held at this has met senders that never back off.
constexpr double least_peer_window_bytes = min_piece_bytes / 4.0;
constexpr double round_trips_of_starving = 32;
// With less, a process that fills its own port with many peers would need timers for them.
constexpr double least_bytes_on_full_port = 4 * min_piece_bytes;
// A thread that wakes late makes up for so many pieces.
constexpr double pieces_made_up = 4;

}  // namespace

double queue_aim_ns(const FabricTerms& terms, double weight, double bytes_per_ns) {
  const double ratio = senders_at_half * bytes_per_ns / (weight * terms.link_bytes_per_ns);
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
    // The others' windows take a while to run out, and their clocks may differ a little.
    *this = {};
    patient_until_ns_ = sample.now_ns + terms.retry_period_ns() / 16;
    return;
  }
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
  if (phase_ == Phase::following) {
    // Less than this cannot hide the shortest queue that anybody keeps.
    const bool may_hide_queue = base_ns_ > near_round_trip_ns + target_ns / 5 &&
                                base_ns_ < checked_base_ns_ - target_ns / 20;
    if (!may_hide_queue || sample.now_ns < phase_ns_ || !was_full_since(sample.posted_ns)) return;
    phase_ = Phase::pushing;
    phase_ns_ = after(round_trips_of_push);
    checked_base_ns_ = base_ns_;
    bytes_before_push_ = bytes_;
  } else if (phase_ == Phase::pushing && sample.now_ns >= phase_ns_) {
    phase_ = Phase::draining;
    phase_ns_ = sample.now_ns;
    probes_ = 0;
  } else if (phase_ == Phase::draining && sample.posted_ns >= phase_ns_ &&
             ++probes_ == probes_of_drain) {
    phase_ = Phase::following;
    phase_ns_ = after(round_trips_between_pushes);
    // If it has found no queue, its window was that of the path.
    if (base_ns_ < checked_base_ns_ - target_ns / 20 || queue_ns_ > target_ns)
      bytes_ = std::min(bytes_, bytes_before_push_);
  }
}

void PeerWindow::check_for_foreign(const Sample& sample, const FabricTerms& terms,
                                   bool is_too_long) {
  const bool starves =
      is_too_long && bytes_ < 2 * least_peer_window_bytes && sample.now_ns >= patient_until_ns_;
  if (!starves || starved_since_ns_ == 0) {
    starved_since_ns_ = starves ? sample.now_ns : 0;
  } else if (static_cast<double>(sample.posted_ns - starved_since_ns_) >
             round_trips_of_starving * (base_ns_ + static_cast<double>(terms.target_ns))) {
    phase_ = Phase::given_up;
    phase_ns_ = terms.next_retry_ns(sample.now_ns);
  }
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
  return phase_ == Phase::draining ? min_piece_bytes
                                   : std::max(static_cast<std::uint64_t>(bytes_), min_piece_bytes);
}

// Full packets where a few fit; below that, a whole number of pieces make the window.
std::uint64_t PeerWindow::piece_bytes() const {
  const std::uint64_t window_bytes = bytes();
  if (window_bytes >= 4 * full_packet_bytes)
    return window_bytes / 4 / full_packet_bytes * full_packet_bytes;
  const std::uint64_t pieces = (window_bytes + full_packet_bytes - 1) / full_packet_bytes;
  return window_bytes / pieces / 128 * 128;
}

}  // namespace perf_shim
