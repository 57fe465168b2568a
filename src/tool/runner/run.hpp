// One run: a scenario's tenants as real processes, on one device, under one treatment.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "emulator/profile.hpp"
#include "scenario.hpp"

namespace perf_shim::ab {

// The last three are our reimplementations of published policies, and run without the shim.
enum class Treatment : std::uint8_t { none, shim, paper, justitia_strict, justitia_relaxed };

struct RealDevice {
  std::string name;
  std::string peer;  // HOST[:PORT] of `perf-shim ab --serve`; empty: connect the device to itself
  std::optional<int> gid_index;
  std::int64_t duration_ns = 3_s;
};

struct Plan {
  Treatment treatment = Treatment::none;
  std::string backend = "auto";      // PERF_SHIM_BACKEND
  std::uint64_t chunk_bytes = 0;     // PERF_SHIM_CHUNK; zero: automatic
  std::string split_imm;             // PERF_SHIM_SPLIT_IMM; empty: not set
  std::optional<RealDevice> device;  // none: the emulated NIC, on its virtual clock
  nic::Profile profile;
  std::uint64_t seed = 1;
};

struct Figures {
  std::string tenant;
  // After the warm-up, while the tenant runs. Latency is from a post to its completion.
  double p50_us = 0;
  double p99_us = 0;
  double p999_us = 0;
  double gbps = 0;
  double mops = 0;
  double cpu_cores = 0;
  double wakeups_per_second = 0;
  // From a transfer's first post to its last completion. Zero if none has ended.
  double transfer_mean_us = 0;
  double transfer_p50_us = 0;
  double transfer_p99_us = 0;

  // Pairs of a quantile and its latency in us, rising from 0.01 to 0.9999.
  std::vector<std::pair<double, double>> latency_quantiles;
  // The whole run, warm-up included, in equal steps.
  std::vector<double> timeline_gbps;
  std::vector<double> timeline_worst_us;
  // The shim's decision log. Each event also has "run_ms": its time since the run began.
  std::vector<nlohmann::ordered_json> events;
};

struct Result {
  std::int64_t duration_ns = 0;
  std::vector<Figures> tenants;    // in the scenario's order
  std::uint64_t pfc_pauses = 0;    // after the warm-up
  std::vector<std::string> hosts;  // of the fabric, by number
};

// Throws, naming the cause, if a tenant fails or the shim was to attach to one and did not.
// Treatment::paper needs an mlx5 device. It keeps one core busy and changes no global state, but
// call it from one thread at a time.
Result run(const Scenario& scenario, const Plan& plan);

// The far end for runs on another host. Serves until it is killed. `listen` is ADDRESS[:PORT].
[[noreturn]] void serve(const RealDevice& device, const std::string& listen);

}  // namespace perf_shim::ab
