// From the window that the loop wants to the sizes of pieces, signals and turns.
#include <algorithm>
#include <cmath>

#include "perf_shim/schedule/window.hpp"

namespace perf_shim {
namespace {

// The NIC's pace stays this far below its due, so that a queue that has formed goes away again.
constexpr double pace_part = 0.992;
constexpr double max_piece_bytes = 64_KiB;
// So that a burst brings several completions.
constexpr std::uint64_t signals_per_window = 8;
// Measuring a round costs as much as twenty pieces that are only refilled.
constexpr std::uint64_t pieces_between_calm_rounds = 192;
// Long turns keep two QPs from overlapping on the NIC for long, but they must come round.
constexpr std::uint64_t windows_per_turn = 8;
// Without rivals pieces are mostly refilled, and each change of QP interrupts that.
constexpr std::uint64_t windows_per_lone_turn = 32;
constexpr std::uint64_t windows_per_paced_turn = 64;

}  // namespace

// Many tenants' pieces can meet in the queue, so each must be smaller.
double Window::wanted_piece_bytes() const {
  const double link_bytes_per_ns = capacity_.bytes_per_ns();
  const double part =
      std::clamp(bytes_per_ns_ / link_bytes_per_ns, std::min(directive_.share, 1.0), 1.0);
  return piece_factor_ * directive_.queue.piece_ns * link_bytes_per_ns * std::sqrt(part);
}

void Window::resize(double bytes) {
  const double link_bytes_per_ns = capacity_.bytes_per_ns();
  const double piece_bytes = wanted_piece_bytes();
  if (directive_.latency_target_ns == 0) {
    bytes = std::max(
        {bytes, guarantee_.least_window_bytes(), owed_bytes_per_ns() * near_round_trip_ns});
  } else if (is_late_ && !has_gaps_) {
    // All of the window reaches the shared queue at once.
    bytes = std::min(bytes, directive_.share * link_bytes_per_ns *
                                static_cast<double>(directive_.latency_target_ns));
  }
  // By the recent rate alone, a delay as long as the horizon would shrink the window for ever.
  const double most_bytes = std::max(bytes_per_ns_, directive_.share * best_bytes_per_ns_) *
                            static_cast<double>(commit_horizon_ns + base_delay_ns_);
  bytes_ = std::clamp<double>(
      std::min(bytes, most_bytes + port_queue_bytes() + static_cast<double>(piece_bytes_)),
      std::max<double>(directive_.share * min_port_window_bytes, min_piece_bytes),
      max_window_bytes);
  guarantee_.note_window(bytes_);
  piece_bytes_ = directive_.piece_bytes > 0 ? directive_.piece_bytes : fit_piece(piece_bytes);
}

// What the path does not hold is waiting for the host, which larger pieces relieve.
std::uint64_t Window::fit_piece(double wanted_bytes) const {
  const auto at_least = [&](double bytes) {
    return std::clamp<double>(std::max(wanted_bytes, bytes), min_piece_bytes, max_piece_bytes);
  };
  if (is_nic_paced()) {
    // Full packets, on which the pace counts.
    const double packets =
        at_least(std::max(paced_factor_ * wanted_bytes,
                          (bytes_ - path_bytes()) / (directive_.share * paced_pieces))) /
        full_packet_bytes;
    return static_cast<std::uint64_t>(std::max(std::lround(packets), 1L)) * full_packet_bytes;
  }
  const double bytes =
      at_least(is_late_ ? bytes_ / signals_per_window : (bytes_ - path_bytes()) / 2);
  // A whole number of them make the window, so that every step has its effect.
  const auto whole_bytes = static_cast<std::uint64_t>(bytes_ / std::ceil(bytes_ / bytes));
  return std::max(aligned_piece(whole_bytes), min_piece_bytes);
}

// Whoever comes late to a drain has too few probes.
std::uint64_t Window::bytes_before_next_round(std::int64_t now_ns) const {
  const auto most_bytes = static_cast<double>(pieces_between_calm_rounds * piece_bytes_);
  const double bytes_to_drain =
      drains_.next_ns() == 0
          ? most_bytes
          : bytes_per_ns_ * static_cast<double>(drains_.next_ns() - now_ns) - 2 * bytes_;
  return static_cast<std::uint64_t>(std::clamp(bytes_to_drain, 0.0, most_bytes));
}

void Window::work_out_limits(std::int64_t now_ns) {
  if (directive_.base_delay_ns > 0) {
    const double queue_ns =
        std::max(port_queue_bytes(), min_port_window_bytes) / capacity_.bytes_per_ns();
    // A late host would see its probes late, and lose much time over them.
    drains_.advance(
        now_ns,
        directive_.base_delay_ns + static_cast<std::int64_t>(std::min<double>(queue_ns, 1_s)),
        is_late_ || is_nic_paced() ? now_ns : busy_changed_ns_);
  }
  const bool draining = drains_.is_on();
  const bool protects = directive_.regime == Regime::protect;
  const bool wants_gaps = wants_pace() && !draining;
  const std::uint64_t window = window_bytes();
  const auto horizon_bytes = static_cast<std::uint64_t>(bytes_per_ns_ * commit_horizon_ns);
  const std::uint64_t turn_bytes = window * (is_nic_paced()          ? windows_per_paced_turn
                                             : directive_.share >= 1 ? windows_per_lone_turn
                                                                     : windows_per_turn);
  limits_ = {
      .window_bytes = draining ? 1 : window - std::min(piece_bytes_, window) / 2,
      .path_bytes = std::min(
          window,
          static_cast<std::uint64_t>(
              is_nic_paced() ? std::max(path_bytes(), guarantee_.least_window_bytes()) : bytes_)),
      .piece_bytes = draining ? Drains::probe_bytes : piece_bytes_,
      // Room that comes back in small steps is refilled in small bursts.
      .signal_bytes =
          protects && !is_late_ && !is_nic_paced()
              ? piece_bytes_ / 2
              : std::max(window / (is_relayed_ && is_nic_paced() ? 3 : signals_per_window),
                         std::min(4 * piece_bytes_, window / 4)),
      .pace_bytes_per_ns = wants_gaps ? pace_part * paced_due_bytes_per_ns() : 0,
      .needs_pace = is_late_,
      .is_nic_paced = is_nic_paced(),
      .turn_bytes = std::max(window, std::min(turn_bytes, horizon_bytes)),
      // Whole requests that wait in one send queue get no more of the NIC than one of them.
      .running_limit =
          directive_.running_limit * (overshot_bytes_ > 0 ? most_running_factor : running_factor_),
      .draining = draining};
}

}  // namespace perf_shim
