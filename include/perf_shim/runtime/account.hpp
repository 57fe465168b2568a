#pragma once

#include <cstdint>
#include <string>

#include "perf_shim/host/totals.hpp"
#include "perf_shim/queue/port.hpp"

namespace perf_shim {

// Works out one port's totals, review by review, and takes them to the board.
class Account {
 public:
  Account(std::string port, const Link& link) : port_(std::move(port)), link_(link) {}

  // Of the time since the last call, in which `directives` were in force, or only `observed`.
  Totals count(const Port::Report& report, const PerDirection<Directive>& directives, bool observed,
               std::int64_t now_ns);

  void skip_to(std::int64_t now_ns) { counted_ns_ = now_ns; }

  // About once a heartbeat, unless it `is_last` for now.
  void deposit(const Totals& more, const std::string& board_directory, bool is_last,
               std::int64_t now_ns);

 private:
  std::string port_;
  Link link_;
  std::int64_t counted_ns_ = 0;
  std::int64_t deposited_ns_ = 0;
  Totals owed_;
};

}  // namespace perf_shim
