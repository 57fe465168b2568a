#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "perf_shim/base/units.hpp"

namespace perf_shim {

// How long the link waits, in one burst, for a thread that does nothing but post. Each request
// that finds room in the window goes through the scheduler alone, which may take longer than
// sending it. No window mends that, so a search for one would only cost the job more bursts.
class PostingLag {
 public:
  // `due_ns`: how long the request may take at the rate that the job is owed.
  void note_post(double due_ns, std::int64_t now_ns) {
    const auto elapsed_ns = static_cast<double>(now_ns - std::exchange(posted_ns_, now_ns));
    const double earlier_due_ns = std::exchange(due_ns_, due_ns);
    if (posts_in_row_++ == 0) return;
    row_lag_ns_ += std::min(elapsed_ns, longest_post_ns) - earlier_due_ns;
  }

  // The thread has done something else.
  void end_row() {
    if (std::exchange(posts_in_row_, 0) >= least_posts) lag_ns_ += std::max(row_lag_ns_, 0.0);
    row_lag_ns_ = 0;
  }

  double take_ns() {
    end_row();
    return std::exchange(lag_ns_, 0);
  }

 private:
  // Fewer may be a job's steps, each made when the one before has been computed.
  static constexpr int least_posts = 8;
  // On a slow host. The rest is the application's own time, or a stall.
  static constexpr double longest_post_ns = 3_us;

  std::int64_t posted_ns_ = 0;
  double due_ns_ = 0;
  int posts_in_row_ = 0;
  double row_lag_ns_ = 0;
  double lag_ns_ = 0;
};

}  // namespace perf_shim
