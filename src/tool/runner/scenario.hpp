// Who sends what in a comparison. docs/ab.md describes the file format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "perf_shim/base/units.hpp"
#include "perf_shim/config/settings.hpp"

namespace perf_shim::ab {

enum class Opcode : std::uint8_t { write, read, write_imm, send };

inline bool takes_receive(Opcode opcode) {
  return opcode == Opcode::write_imm || opcode == Opcode::send;
}

// One process.
struct Tenant {
  std::string name;
  Opcode opcode = Opcode::write;
  std::uint64_t message_bytes = 1_MiB;
  std::uint32_t qps = 1;
  std::uint32_t depth = 128;         // requests outstanding on each QP
  std::uint32_t list = 1;            // requests in one post; at most the last is signalled
  std::uint32_t signal_every = 0;    // of a QP's requests; zero: the last of each list
  std::int64_t gap_ns = 0;           // a pause after each transfer
  std::uint64_t transfer_bytes = 0;  // sent to the end before the next begins; zero: endless
  bool sleeps = false;               // on a completion channel; else it polls
  std::int64_t poll_every_ns = 0;    // it has other work between two polls
  bool stalls = true;                // on a modelled host that has them
  bool managed = true;               // false: it runs without the shim in every run
  double weight = 1;
  std::string group;  // processes with one group are one tenant; empty: its own name
  double rate_cap_bytes_per_ns = 0;
  std::int64_t latency_target_ns = 0;
  std::int64_t fabric_target_ns = 0;
  SpreadPaths spread_paths = SpreadPaths::no;
  bool classes_each_qp = false;
  bool spins = false;
  // If not zero, the process also sends steps of this size, one at a time on a QP of their own, and
  // its latency is theirs. It must not sleep.
  std::uint64_t step_bytes = 0;
  // One for each peer, whose round trip it multiplies. The QPs take the peers in turn. Modelled
  // only.
  std::vector<std::uint32_t> distances{1};
  // Modelled only, and in place of distances. Each is NAME or RACK/NAME.
  std::string host;                // empty: the one that all such tenants share
  std::vector<std::string> peers;  // empty: a host that nobody else uses
  bool is_nccl = false;            // it makes its QPs and posts as NCCL does

  bool is_ucx = false;  // each QP is an endpoint of UCX's
  // As parts of the run, from 0 to 1, so that a scenario fits any device's time scale.
  double start = 0;
  double stop = 1;
};

inline std::uint32_t requests_per_completion(const Tenant& tenant) {
  return tenant.signal_every > 0 ? tenant.signal_every : tenant.list;
}

inline bool sends_in_transfers(const Tenant& tenant) { return tenant.transfer_bytes > 0; }

inline bool has_default_distance(const Tenant& tenant) {
  return tenant.distances == Tenant().distances;
}

inline Tenant steps_of(const Tenant& tenant) {
  return {.name = tenant.name,
          .message_bytes = tenant.step_bytes,
          .depth = 1,
          .gap_ns = 20_us,
          .distances = {tenant.distances.front()},
          .host = tenant.host,
          .start = tenant.start,
          .stop = tenant.stop};
}

// A tenant whose figure of merit is its latency, not its rate.
inline bool is_latency_probe(const Tenant& tenant) {
  return tenant.qps * tenant.depth == 1 && tenant.message_bytes <= 16_KiB;
}

struct Scenario {
  std::string name;
  std::int64_t modelled_duration_ns = 20_ms;  // the budget of virtual time
  double warm_up = 0.5;                       // the part of the run that the figures leave out
  std::vector<Tenant> tenants;
  std::uint32_t uplinks = 1;  // of each rack
};

inline bool has_fabric(const Scenario& scenario) {
  return std::ranges::any_of(scenario.tenants, [](const Tenant& each) {
    return !each.host.empty() || !each.peers.empty();
  });
}
inline std::string rack_of(const std::string& host) { return host.substr(0, host.rfind('/') + 1); }

}  // namespace perf_shim::ab
