// Answers "why was this job slowed?" for each tenant.
#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <ostream>
#include <set>
#include <tuple>
#include <vector>

#include "spells.hpp"

namespace perf_shim::cli {

class LogSummary {
 public:
  LogSummary();

  // Events that are not `wanted` still tell whom the others made room for.
  void add(const LogEvent& event, bool wanted);
  void print(std::ostream& out);

 private:
  struct Period {
    std::int64_t begin_us = std::numeric_limits<std::int64_t>::max();
    std::int64_t end_us = 0;

    void include(std::int64_t time_us) {
      begin_us = std::min(begin_us, time_us);
      end_us = std::max(end_us, time_us);
    }
  };

  // All the time that a tenant's processes spent in one place for one cause.
  struct Restraint {
    std::set<std::string> ports;  // each with its host
    bool is_for_bulk = false;
    Period period;
    double total_us = 0;
    double least_share = 1;
    double cap_gbps = 0;
    double last_gbps = 0;
    double last_port_gbps = 0;
  };

  // What a tenant's short requests took on one port beside some senders.
  struct Suffering {
    double samples = 0;
    double sum_us = 0;
    double worst_us = 0;
    double least_us = 0;
    double total_us = 0;
    double senders_gbps = 0;
  };

  // Why some of its traffic was not isolated.
  struct Obstacle {
    bool is_to_splitting = false;
    std::string fix;
  };

  // By the name of a summary's field, or by a reason.
  using Counts = std::map<std::string, double>;

  struct Process {
    Counts totals;  // from its last summary or progress
    bool has_ended = false;
  };

  struct Story {
    Period period;
    std::map<std::string, Process> processes;     // by name
    std::map<std::string, Restraint> restraints;  // by their description
    std::map<std::string, Suffering> sufferings;  // by their description
    Counts earlier_totals;                        // of processes whose PID came again
    std::map<std::string, Obstacle> obstacles;    // by reason
    Counts yields;                                // by place and reason
    std::set<std::string> remarks;
    bool was_slowed = false;
  };

  bool has_room();
  void add_to_story(const LogEvent& event);
  void add_totals(const LogEvent& summary, Counts& totals, Story& story);
  void add_suffering(const LogEvent& delay, Story& story);
  void add_obstacle(const nlohmann::json& fields, bool is_to_splitting, Story& story);
  void add_presence(const Spell& spell);
  void add_restraint(const Spell& spell);
  void print_story(std::ostream& out, const std::string& tenant, const Story& story) const;
  static std::vector<std::string> total_lines(Counts& totals, bool is_complete);
  static std::vector<std::string> closing_lines(const Story& story);
  [[nodiscard]] std::string rivals_of(const std::string& tenant, const Restraint& restraint) const;

  SpellTracker wanted_spells_;
  SpellTracker other_spells_;
  std::map<std::string, Story> stories_;  // by tenant
  // By host and port, whether as bulk, and tenant.
  std::map<std::tuple<std::string, bool, std::string>, Period> presences_;
  std::size_t items_ = 0;
  bool is_partial_ = false;
};

}  // namespace perf_shim::cli
