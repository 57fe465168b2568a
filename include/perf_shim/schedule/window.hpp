// The closed loop: how many bytes one direction of a contended link may have in flight.
#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include "perf_shim/schedule/baseline.hpp"
#include "perf_shim/schedule/capacity.hpp"
#include "perf_shim/schedule/guarantee.hpp"
#include "perf_shim/schedule/posting_lag.hpp"
#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

struct DelaySample {
  std::int64_t posted_ns;
  std::int64_t completed_ns;
  std::uint64_t delivered_bytes;  // by all of the process's QPs so far
  std::uint64_t own_bytes;        // that this completion covers
  std::int64_t held_ns = 0;       // by gaps in its own send queue
  std::int64_t unwatched_ns = 0;  // how long the CQ had not been looked at
  bool ran_dry = false;           // nothing else was still in flight
  bool was_relayed = false;       // the application sleeps, and we must wake before it can
};

// What may be posted now.
struct Limits {
  std::uint64_t window_bytes;  // post while less than this is in flight
  std::uint64_t path_bytes;    // the part of it that the rate depends on
  std::uint64_t piece_bytes;
  std::uint64_t signal_bytes;
  double pace_bytes_per_ns;  // zero: post in bursts
  bool needs_pace;           // even one that costs much
  bool is_nic_paced;         // the back end kept the last one
  std::uint64_t turn_bytes;  // a QP gives way after this much
  std::uint32_t running_limit;
  bool draining;
};

// Three rules size it, each overriding the one before:
// 1. Keep the process's share of the target queue waiting, and no more.
// 2. Stop at the rate that is its due, if a rival wants the rest, or if it sees little of that
//    queue because it comes late or leaves the pace to the NIC.
// 3. Never go below the Guarantee.
class Window {
 public:
  void steer(const Directive& directive);
  void observe(const DelaySample& sample, Baseline& baseline);

  // Whether any work waits for it or is in it.
  void note_busy(bool is_busy, std::int64_t now_ns) {
    if (std::exchange(is_busy_, is_busy) != is_busy) note_turn_of_busy(now_ns);
  }
  // Work had to wait for the window. Only a window that is in full use grows.
  void note_full(bool has_paused_flows = false) {
    round_.was_full = true;
    round_.had_paused_flows |= has_paused_flows;
  }
  // Or for slots in its queues, which larger pieces relieve.
  void note_blocked(std::uint64_t in_flight_bytes) {
    round_.blocked_bytes = std::max(round_.blocked_bytes, static_cast<double>(in_flight_bytes));
  }
  // So much is in flight, because requests that cannot be cut go beyond it. Zero: they do not.
  void note_overshoot(std::uint64_t in_flight_bytes) {
    overshot_bytes_ = static_cast<double>(in_flight_bytes);
  }
  // A request was posted as soon as the application had handed it over.
  void note_lone_post(std::uint64_t bytes, std::int64_t now_ns);
  // Work had to wait for its rate cap, which lets it go on in bursts.
  void note_capped(std::int64_t now_ns) { capped_until_ns_ = now_ns + commit_horizon_ns; }
  // A light QP of the process has gone ahead of the bulk.
  void note_step() { rounds_since_step_ = 0; }
  [[nodiscard]] bool has_steps() const {
    return rounds_since_step_ <= rounds_to_forget_steps && !is_relayed_;
  }
  // One poll has had so much to tell that those steps waited for the thread.
  void note_long_poll() { is_scheduling_slow_ |= has_steps(); }
  // Whether the back end kept the last pace that it was given.
  void note_gaps(bool has_gaps);
  void note_best_rate(double bytes_per_ns) { best_bytes_per_ns_ = bytes_per_ns; }
  // How much may go untimed after a round in which nobody competed and the window needed no change.
  std::uint64_t take_calm_bytes() { return std::exchange(calm_bytes_, 0); }

  // For the paced regimes. Starts and ends drains, too.
  const Limits& limits(std::int64_t now_ns) {
    if (std::exchange(limits_ns_, now_ns) != now_ns) work_out_limits(now_ns);
    return limits_;
  }

  // How long the port should take over so many bytes.
  [[nodiscard]] std::int64_t expected_delay_ns(std::uint64_t bytes) const;
  // The rate that leaves the rivals their shares. Zero if none of them claims anything.
  [[nodiscard]] double contested_bytes_per_ns() const;

  [[nodiscard]] const Directive& directive() const { return directive_; }
  [[nodiscard]] std::uint64_t window_bytes() const { return static_cast<std::uint64_t>(bytes_); }
  [[nodiscard]] std::uint64_t piece_bytes() const { return piece_bytes_; }
  [[nodiscard]] std::int64_t delay_ns() const { return smoothed_delay_ns_; }
  [[nodiscard]] std::int64_t base_delay_ns() const { return base_delay_ns_; }
  [[nodiscard]] double capacity_bytes_per_ns() const { return capacity_.bytes_per_ns(); }
  [[nodiscard]] bool sees_foreign_queue() const { return foreign_queue_; }
  [[nodiscard]] bool is_scheduling_slow() const { return is_scheduling_slow_; }
  // Why protection yielded in most rounds since the last call, if it did.
  Yield take_yield();

 private:
  static constexpr int rounds_to_forget_steps = 256;
  static constexpr std::uint32_t most_running_factor = 64;
  static constexpr double min_port_window_bytes = 4 * min_piece_bytes;
  // Ahead of the NIC's pace. With their gaps, they fit a common send queue.
  static constexpr double paced_pieces = 112;

  // The samples of about one round trip.
  struct Round {
    std::int64_t start_ns = 0;
    std::int64_t least_queueing_ns = std::numeric_limits<std::int64_t>::max();
    int samples = 0;
    double late_ns = 0;
    bool was_full = false;
    bool had_paused_flows = false;
    bool was_awaited = false;  // a completion, by a polling loop
    double blocked_bytes = 0;  // the most that was in flight when slots ran out
  };

  void note_turn_of_busy(std::int64_t now_ns);
  [[nodiscard]] bool is_late(const DelaySample& sample) const;
  void add_to_round(const DelaySample& sample);
  void end_round(const Throughput& sent, std::int64_t now_ns);
  double step_for_queue();
  double step_for_due(const Throughput& sent);
  [[nodiscard]] double wanted_piece_bytes() const;
  void keep_guarantee(const Throughput& sent, std::int64_t now_ns);
  void relieve_host(std::int64_t now_ns);
  void resize(double bytes);
  [[nodiscard]] std::uint64_t fit_piece(double wanted_bytes) const;
  void work_out_limits(std::int64_t now_ns);
  [[nodiscard]] std::uint64_t bytes_before_next_round(std::int64_t now_ns) const;

  [[nodiscard]] double free_of(double link_bytes_per_ns) const;
  [[nodiscard]] double due_of(double link_bytes_per_ns, double claim_factor = 1) const;
  [[nodiscard]] double paced_due_bytes_per_ns() const;
  [[nodiscard]] double owed_bytes_per_ns() const;
  [[nodiscard]] double port_queue_bytes() const;
  [[nodiscard]] double bearable_bytes() const;
  [[nodiscard]] double path_bytes() const;
  [[nodiscard]] double paced_bytes() const;
  [[nodiscard]] double queued_bytes() const;
  [[nodiscard]] bool was_held_back() const { return round_.was_full || round_.blocked_bytes > 0; }
  // It may have given no more samples than the last.
  [[nodiscard]] bool ends_sleepers_burst() const { return is_relayed_ && !is_busy_; }
  [[nodiscard]] bool has_requests_within(double link_ns) const;
  [[nodiscard]] bool wants_pace() const;
  [[nodiscard]] bool is_nic_paced() const { return has_gaps_ && wants_pace(); }

  Directive directive_;
  Capacity capacity_;
  Guarantee guarantee_;
  Drains drains_;
  Round round_;
  double bytes_ = light_window_bytes;
  std::uint64_t piece_bytes_ = min_piece_bytes;
  std::uint64_t calm_bytes_ = 0;
  double overshot_bytes_ = 0;
  bool has_gaps_ = false;
  bool is_pace_slow_ = false;  // the NIC has fallen behind it in this regime
  int rounds_since_step_ = rounds_to_forget_steps + 1;
  double paced_factor_ = 0;  // of the usual window ahead of the NIC's pace
  double piece_factor_ = 1;  // for a host that cannot keep up with the pace
  double best_bytes_per_ns_ = 0;

  bool is_busy_ = false;
  std::int64_t busy_changed_ns_ = 0;
  // Of the next round's throughput, moved on by idle time. Zero: at the next sample.
  std::int64_t counted_from_ns_ = 0;
  std::uint64_t counted_from_bytes_ = 0;
  Throughput recent_;
  std::int64_t capped_until_ns_ = 0;
  std::int64_t settled_ns_ = 0;  // zero: the tenants have just changed

  // Of the last rounds.
  double bytes_per_ns_ = 0;
  bool is_relayed_ = false;
  bool is_late_ = false;
  int late_samples_ = 0;  // since the last round in which the host was mostly prompt
  int empty_rounds_ = 0;  // in a row, without any queue

  std::int64_t smoothed_delay_ns_ = 0;
  std::int64_t base_delay_ns_ = 0;
  bool foreign_queue_ = false;

  bool is_scheduling_slow_ = false;
  PostingLag posting_lag_;
  std::uint32_t running_factor_ = 1;  // more QPs than the directive's, while the rate needs them
  int good_rounds_ = 0;               // since that last changed
  int yielding_lead_ = 0;             // rounds in which protection yielded, less the others

  Limits limits_{};
  std::int64_t limits_ns_ = 0;  // when they were worked out
};

}  // namespace perf_shim
