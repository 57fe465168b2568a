// Holds each port's own counters against what the board accounts for. The rest is "unseen".
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "survey.hpp"

namespace perf_shim::cli {

// One direction of one port, from reading to reading.
struct Balance {
  struct Reading {
    std::int64_t time_ns = 0;  // wall clock
    double counted_bytes = 0;  // by the port
    double deposited_bytes = 0;
    double undeposited_bytes = 0;       // an estimate, from the rates in the records
    double uncounted_bytes_per_ns = 0;  // of releases that keep no totals
  };

  PortLoad::Flow advance(const Reading& now);

  Reading last;
  double doubtful_bytes = 0;  // unseen, unless the board is only late
  double unseen_bytes = 0;
};

class PortWatch {
 public:
  explicit PortWatch(std::string board_directory) : directory_(std::move(board_directory)) {}

  // A survey with its ports. Rates are those since the last call; the first takes half a second
  // if any port has counters. Throws.
  Survey look();

  // The unseen bytes go on from one run to the next, if this user may write to the board.
  void load();
  void save() const;

 private:
  Survey read();
  [[nodiscard]] std::string state_name() const;

  std::string directory_;
  std::map<std::string, Balance> balances_;  // by port and direction
  bool has_looked_ = false;
};

}  // namespace perf_shim::cli
