#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "perf_shim/backend/mlx5/gate.hpp"

namespace perf_shim::mlx5 {

// Keeps one pace for any number of QPs. A helper QP works through NOPs, its ticks, of which some
// are signalled. Each such CQE is a beat, and a piece WAITs for its beat. The helper waits for
// nobody, so every beat comes.
class Metronome {
 public:
  static constexpr std::uint32_t capacity_ticks = 4095;
  // Ticks are known to have run only at their beat, so one long gap would keep the helper full.
  static constexpr std::uint32_t most_beat_ticks = 256;
  // In a run, beyond one for each piece.
  static constexpr std::uint32_t most_extra_beats = capacity_ticks / most_beat_ticks;

  Metronome(ibv_pd* pd, std::uint32_t create_flags, double tick_ns, DoorbellPage page = {})
      : gate_(pd, create_flags, capacity_ticks, page), tick_ns_(tick_ns) {}

  // Before a run of pieces. Returns whether the helper still works.
  bool begin(std::int64_t now_ns) {
    const auto elapsed_ns = static_cast<double>(now_ns - std::exchange(last_ns_, now_ns));
    const std::uint32_t earlier_ticks = std::exchange(pending_ticks_, gate_.pending());
    const bool was_timed = std::exchange(is_timed_, 2 * elapsed_ns < busy_for_ns_);
    if (is_timed_ && !was_timed) ++timing_.stretches;
    if (is_timed_) time_ticks(earlier_ticks - pending_ticks_, elapsed_ns);
    const bool is_seen_ticking = pending_ticks_ < earlier_ticks;
    busy_for_ns_ = is_seen_ticking ? held_ns() : busy_for_ns_ - elapsed_ns;
    if (pending_ticks_ == 0) {
      beat_.reset();
      const double rested_ns = elapsed_ns - earlier_ticks * tick_ns_ - most_start_ns;
      owed_ns_ -= std::clamp(rested_ns, 0.0, owed_ns_);
    }
    return !gate_.is_broken();
  }

  // Returns the beat, if any, for a piece that takes `duration_ns` at the pace. Beats are at least
  // `least_gap_ns` apart, so short pieces share one.
  std::optional<GateTicket> admit(double duration_ns, double least_gap_ns) {
    const auto ticks = static_cast<std::uint32_t>(
        std::min<double>(owed_ns_ / tick_ns_, capacity_ticks - pending_ticks_));
    if (owed_ns_ >= least_gap_ns && ticks > 0) add_beats(ticks);
    // What did not fit is forgiven, or the next beat would take every tick that has come free.
    if (owed_ns_ >= least_gap_ns) owed_ns_ = std::min(owed_ns_ - ticks * tick_ns_, tick_ns_);
    owed_ns_ += duration_ns;
    return beat_;
  }

  // After begin(): the next piece comes after those of another, which has kept the pace so far.
  void follow(const Metronome& other) {
    const auto elapsed_ns = static_cast<double>(last_ns_ - other.last_ns_);
    tick_ns_ = other.tick_ns_;
    // Rather late than early: the queue from an overlap takes a hundred times as long to drain.
    const double other_ns =
        (pending_ticks_ == 0 ? 1.05 : 1) * other.held_ns() + other.owed_ns_ - elapsed_ns;
    owed_ns_ = std::max(owed_ns_, other_ns - held_ns());
  }

  void add_unpaced(double duration_ns) { owed_ns_ += duration_ns; }

  void end() {
    if (std::exchange(has_new_beats_, false)) gate_.open();
  }

  // Until the newest beat.
  [[nodiscard]] double held_ns() const { return pending_ticks_ * tick_ns_; }
  [[nodiscard]] ibv_qp* helper() const { return gate_.helper(); }

 private:
  // From begin() until a helper that was at rest ticks again.
  static constexpr double most_start_ns = 2000;
  // Enough that a beat more or less is a small part.
  static constexpr double ticks_per_timing = 8192;
  static constexpr double precision = 0.01;
  // A stretch is off by up to a beat at each end. Over many, these errors add as in a random walk.
  static constexpr double doubtful_beats_per_stretch = 1.5;

  struct Timing {
    double ticks = 0;
    double elapsed_ns = 0;
    double stretches = 0;  // of unbroken time
    std::uint32_t longest_beat_ticks = 0;
  };

  void add_beats(std::uint32_t ticks) {
    pending_ticks_ += ticks;
    has_new_beats_ = true;
    while (ticks > 0) {
      const std::uint32_t beat_ticks = std::min(ticks, most_beat_ticks);
      beat_ = gate_.close(beat_ticks);
      timing_.longest_beat_ticks = std::max(timing_.longest_beat_ticks, beat_ticks);
      ticks -= beat_ticks;
    }
  }

  // A busy NIC ticks more slowly than it did in the self-test. Ticks are seen only at their beat,
  // and an error of 1% makes the pace outrun the link.
  void time_ticks(std::uint32_t ticks, double elapsed_ns) {
    timing_.ticks += ticks;
    timing_.elapsed_ns += elapsed_ns;
    if (timing_.ticks < ticks_per_timing) return;
    const double measured_ns = timing_.elapsed_ns / timing_.ticks;
    const double doubt = doubtful_beats_per_stretch * timing_.longest_beat_ticks *
                         std::sqrt(timing_.stretches) / timing_.ticks;
    if (doubt > std::max(std::abs(measured_ns / tick_ns_ - 1), precision)) return;
    tick_ns_ += (std::clamp(measured_ns, tick_ns_ / 2, 2 * tick_ns_) - tick_ns_) / 4;
    timing_ = {};
  }

  Gate gate_;
  double tick_ns_;
  double busy_for_ns_ = 0;  // for certain, from the last begin()
  bool is_timed_ = false;   // the time before that
  Timing timing_;
  std::optional<GateTicket> beat_;  // the newest, unless it is known to have come
  std::uint32_t pending_ticks_ = 0;
  bool has_new_beats_ = false;
  double owed_ns_ = 0;  // for the pieces since that beat
  std::int64_t last_ns_ = 0;
};

}  // namespace perf_shim::mlx5
