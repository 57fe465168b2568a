// The Trace Event format, which Perfetto and chrome://tracing open.
#pragma once

#include <map>
#include <ostream>

#include "spells.hpp"

namespace perf_shim::cli {

// Classes and regimes are slices, rates and windows are counters, and other events are instants.
class TraceWriter {
 public:
  explicit TraceWriter(std::ostream& out);

  void add(const LogEvent& event);
  void finish();

 private:
  void write_slice(const Spell& spell);
  void write(const LogEvent& event, const std::string& track, nlohmann::json entry);
  void write_entry(const nlohmann::json& entry);

  std::ostream& out_;
  SpellTracker spells_;
  // PIDs repeat across hosts and containers, so processes and their tracks are numbered anew.
  std::map<std::string, std::int64_t> ids_;
  std::int64_t last_id_ = 0;
  const char* separator_ = "\n";
};

}  // namespace perf_shim::cli
