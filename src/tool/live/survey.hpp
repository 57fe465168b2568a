// What the board says of the whole host.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "perf_shim/host/record.hpp"
#include "perf_shim/host/totals.hpp"
#include "ports.hpp"

namespace perf_shim::cli {

struct PortLoad {
  struct Flow {
    double bytes_per_ns = 0;
    double unseen_bytes_per_ns = 0;
    double bytes = 0;
    double unseen_bytes = 0;
  };

  PhysicalPort port;
  PerDirection<Flow> flows;  // if it has counters
  std::vector<Stranger> strangers;
};

struct Survey {
  struct Process {
    std::string port;
    uid_t owner;
    Record record;
  };
  struct StandingOrder : SignedOrder {
    std::string file_name;
  };

  // By root, to off or observe.
  [[nodiscard]] bool is_switched_off() const;

  std::vector<Process> processes;  // the live ones, once for each port
  std::vector<StandingOrder> orders;
  std::map<std::pair<std::string, uid_t>, Totals> totals;  // by port and user
  std::vector<PortLoad> ports;                             // only from a PortWatch
};

// A board that does not exist is empty. Throws if it cannot be read.
Survey survey(const std::string& directory);

// Removes the records of processes that were killed: anybody's for root, and else the user's own.
void clear_dead_records(const std::string& directory);

// One user's processes of one tenant on one port.
struct TenantLoad {
  struct Status {
    Regime regime = Regime::light;
    double bytes_per_ns = 0;
    double unmanaged_bytes_per_ns = 0;
    std::int64_t added_delay_ns = 0;
  };

  std::string port;
  std::string device;
  std::uint64_t id = 0;
  std::string name;
  uid_t owner = 0;
  std::string classes;  // such as "bulk+latency"
  Mode mode = Mode::automatic;
  double weight = 0;
  double rate_cap_bytes_per_ns = 0;
  std::int64_t latency_target_ns = 0;
  std::vector<std::uint32_t> pids;
  std::uint64_t running_qps = 0;
  std::uint64_t paused_qps = 0;
  std::uint64_t unpaced_qps = 0;
  PerDirection<Status> status;
  Record::Delay delay;  // of the process that waits longest
  HeldBy held_by;
};

// Sorted by port and name. Names are valid UTF-8, but may hold control characters.
std::vector<TenantLoad> tenants_of(const Survey& host);

// With U+FFFD for whatever is not UTF-8.
std::string valid_text(const std::string& bytes);

}  // namespace perf_shim::cli
