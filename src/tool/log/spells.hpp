// Turns events, which mark changes, into spells of time in one class or regime.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "event.hpp"

namespace perf_shim::cli {

struct Spell {
  LogEvent cause;  // a `class` or `window` event
  std::int64_t end_us;
};

class SpellTracker {
 public:
  explicit SpellTracker(std::function<void(const Spell&)> report) : report_(std::move(report)) {}

  void add(const LogEvent& event);

  // A process that left no summary is followed as far as its last event.
  void finish();

 private:
  struct Process {
    std::int64_t last_us = 0;
    std::map<std::string, LogEvent> causes;  // by place; a class has no direction
  };
  using Processes = std::map<std::string, Process>;  // by name

  void close_quiet_half();
  void end_spell(Process& process, const std::string& place);
  void close(Processes::iterator entry);

  std::function<void(const Spell&)> report_;
  Processes processes_;
  std::size_t open_spells_ = 0;
};

}  // namespace perf_shim::cli
