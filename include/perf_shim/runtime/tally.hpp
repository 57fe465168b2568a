#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "perf_shim/log/decision_log.hpp"
#include "perf_shim/queue/counters.hpp"

namespace perf_shim {

// What the process has done in all, for the summary. Thread-safe.
class Tally {
 public:
  explicit Tally(DecisionLog& log) : log_(log) {}

  void add(const Counters& counters);
  void count_managed_qp(std::string_view backend);

  // Logs each reason once. A QP that could carry bulk traffic earns a warning too.
  void count_unmanaged_qp(std::string_view device, std::string_view reason, bool warns);

  // Unless nothing has happened since the last one.
  void write_summary();

 private:
  DecisionLog& log_;
  std::mutex mutex_;
  Counters counters_;
  std::string_view backend_ = "none";
  std::uint64_t managed_qps_ = 0;
  std::uint64_t unmanaged_qps_ = 0;
  std::set<std::string> reasons_;
  bool has_news_ = true;
};

}  // namespace perf_shim
