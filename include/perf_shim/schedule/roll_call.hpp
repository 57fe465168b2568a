#pragma once

#include <cstdint>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// No one host can empty a queue that others feed. So it calls: it sends a short burst, which all
// that share the queue see as a jump in their delay. They answer by pausing for about a round trip.
// That takes no message and no common clock, and it shows a latecomer the idle delay. If the queue
// stays, it is kept by senders that do not heed it.
class RollCall {
 public:
  enum class Phase : std::uint8_t { listening, calling, pausing, resuming };

  struct Sample {
    std::int64_t posted_ns;
    std::int64_t now_ns;
    double delay_ns;
    double doubt_ns;  // so much of it may be our own
    double base_ns;
    double part_of_window;  // that it stands for
    double sending_ns;      // since the last
    bool wants_call;
  };

  void observe(const Sample& sample, const FabricTerms& terms);
  void note_posted(std::uint64_t bytes, std::int64_t now_ns);

  [[nodiscard]] Phase phase() const { return phase_; }
  // Beyond the window, while it calls.
  [[nodiscard]] std::uint64_t burst_bytes() const { return burst_bytes_; }
  [[nodiscard]] int unanswered_calls() const { return unanswered_calls_; }

 private:
  // Of a call, whoever made it.
  struct Outcome {
    bool was_own;
    bool was_calm;
    bool had_queue;
    bool has_emptied;
    bool has_learned;  // a lower idle delay
    bool is_suspect;   // the idle delay is too long to be one
    // Unrest excuses silence, unless the queue has never been seen empty.
    [[nodiscard]] bool was_in_vain() const {
      return had_queue && !has_emptied && (was_calm || is_suspect);
    }
  };

  void listen(const Sample& sample, const FabricTerms& terms);
  void pause(std::int64_t now_ns);
  bool adjust_loudness(bool was_in_vain, double target_ns);
  [[nodiscard]] Outcome judge(const Sample& sample, const FabricTerms& terms) const;
  void plan_next(const Outcome& outcome, double target_ns, std::int64_t now_ns);
  void conclude(const Sample& sample, const FabricTerms& terms);

  Phase phase_ = Phase::listening;
  std::int64_t phase_ends_ns_ = 0;
  double usual_delay_ns_ = 0;
  double unrest_ns_ = 0;  // the mean distance from it

  double wait_ns_ = 0;  // of calm, before it calls
  double backoff_ = 1;
  double loudness_ = 1;  // less where the path is slower than the port
  double known_base_ns_ = 0;
  int unanswered_calls_ = 0;

  // Of the present one.
  bool is_own_ = false;
  std::uint64_t burst_bytes_ = 0;
  std::uint64_t unsent_bytes_ = 0;
  double pause_ns_ = 0;
  double least_delay_ns_ = 0;
  double most_delay_ns_ = 0;
};

}  // namespace perf_shim
