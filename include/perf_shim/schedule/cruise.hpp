#pragma once

#include <cstdint>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// A host that sleeps needs a window that outlasts its sleep, and all of that excess would wait in
// the shared queue. If its QPs can yield, it finds its rate with the window and then cruises: gaps
// hold it just under that rate, so the excess waits in its own send queue instead.
class Cruise {
 public:
  void steer(const Contest& contest);

  struct Round {
    double bytes_per_ns;
    bool held_while_late = true;  // the host was late, and gaps spaced the pieces
    bool window_is_growing = false;
  };
  void observe(const Round& round, std::int64_t now_ns);

  void stop() { trip_ = {}; }

  // To work the gaps out from. Zero unless it is cruising.
  [[nodiscard]] double pace_bytes_per_ns() const { return trip_.pace_bytes_per_ns; }

 private:
  struct Trip {
    double mean_bytes_per_ns = 0;
    double rounds = 0;  // in that mean
    int eligible_rounds = 0;
    double target_bytes_per_ns = 0;
    double pace_bytes_per_ns = 0;
    double capacity_bytes_per_ns = 0;  // for it and its rivals
    std::int64_t end_ns = 0;
    bool follows_good_cruise = false;
  };

  void search(const Round& round, std::int64_t now_ns);
  void start(std::int64_t now_ns);

  Contest contest_;
  Trip trip_;
};

}  // namespace perf_shim
