// What the page's charts show. They are drawn from the first repeat.
#pragma once

#include "chart.hpp"
#include "comparison.hpp"

namespace perf_shim::cli {

struct LoggedDecision {
  double run_ms = 0;
  std::size_t tenant = 0;
  std::string label;
  std::string reason;
  bool concerns_all = false;
};

// In the order of time.
std::vector<LoggedDecision> decisions_in(const ab::Result& result);

std::vector<Chart> latency_charts(const Comparison& comparison);
std::vector<Chart> timeline_charts(const Comparison& comparison);
std::vector<Chart> piece_charts(const Comparison& comparison);

}  // namespace perf_shim::cli
