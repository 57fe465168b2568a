#pragma once

#include <cstdint>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// What a link can carry: its reported speed, until a growing window has shown that it carries less.
// Idle time never lowers it.
class Capacity {
 public:
  void steer(const LinkRates& rates);

  // A round fell short of the process's share. Returns whether growing has stopped helping.
  bool note_short_round(double bytes_per_ns, std::int64_t now_ns);
  void note_good_round(std::int64_t now_ns);

  [[nodiscard]] double bytes_per_ns() const;
  [[nodiscard]] int short_rounds() const { return short_rounds_; }  // in a row

 private:
  // The short rounds since the rate last rose.
  struct Plateau {
    std::int64_t start_ns = 0;
    int rounds = 0;
    double mean_bytes_per_ns = 0;
  };

  LinkRates rates_;
  double shown_bytes_per_ns_ = 0;  // zero: the report stands
  std::int64_t shown_until_ns_ = 0;
  int short_rounds_ = 0;
  Plateau plateau_;
};

}  // namespace perf_shim
