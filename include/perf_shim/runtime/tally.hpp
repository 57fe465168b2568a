#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "perf_shim/host/totals.hpp"
#include "perf_shim/log/cadence.hpp"
#include "perf_shim/log/decision_log.hpp"
#include "perf_shim/queue/meter.hpp"

namespace perf_shim {

// Why the shim cannot do its work for something, and what would change that.
struct Obstacle {
  std::string_view reason;
  std::string_view fix = "none";  // always a literal
  bool may_hide_bulk = true;      // earns a warning
};

// `perf-shim log` knows this reason, too.
inline constexpr std::string_view only_rc_is_scheduled = "only RC QPs are scheduled";

// What the process has done in all, and what has got past us, for the summary. Thread-safe.
class Tally {
 public:
  Tally(DecisionLog& log, std::string board_directory)
      : log_(log), board_directory_(std::move(board_directory)) {}

  // `in_contention`: others were being protected from this traffic, or sharing with it.
  void add(const Counters& counters, const Totals& totals, bool in_contention);
  // Logs each reason once.
  void note_client(std::string_view name, std::string_view reason, bool splits_immediate);
  void note_backend(std::string_view name);
  void count_managed_qp();

  // Each reason is logged once, and the first that may hide bulk traffic gives the one warning.
  void count_unmanaged_qp(std::string_view device, const Obstacle& obstacle,
                          bool was_managed = false);
  // The job has reached verbs without us, so we cannot even count its QPs.
  void note_bypass(const Obstacle& obstacle);

  // Unless nothing has happened since the last one.
  void write_summary();
  // The same figures now and then, in case the process is killed.
  void write_progress(bool is_last, std::int64_t now_ns);

 private:
  struct Unmanaged {
    std::string_view fix;
    std::uint64_t qps = 0;
  };

  void warn_once(std::string_view subject, const Obstacle& obstacle);
  void write_figures(std::string_view event, bool is_summary);

  DecisionLog& log_;
  std::string board_directory_;
  std::mutex mutex_;
  Counters counters_;
  Counters contended_;
  Totals totals_;
  Cadence cadence_;
  std::set<std::string_view> client_reasons_;
  std::string_view backend_ = "none";
  std::uint64_t managed_qps_ = 0;
  std::map<std::string, Unmanaged, std::less<>> unmanaged_;  // by reason
  bool has_warned_ = false;
  bool has_news_ = true;
  bool has_progress_ = false;
};

}  // namespace perf_shim
