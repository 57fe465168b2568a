// Which runs make a comparison, in what order, and what they gave.
#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "spread.hpp"
#include "tool/runner/run.hpp"

namespace perf_shim::cli {

using Runner = std::function<ab::Result(const ab::Scenario&, const ab::Plan&)>;
using Metric = double ab::Figures::*;

struct Agenda {
  ab::Scenario scenario;
  ab::Plan plan;  // its treatment is ignored
  int repeats = 1;
  bool baselines = true;
  bool piece_sweep = false;
};

// One way to run the scenario, with all its repeats.
struct Arm {
  std::string_view key;
  std::string_view label;
  ab::Treatment treatment = ab::Treatment::none;
  std::vector<ab::Result> repeats;

  [[nodiscard]] bool is_alone() const { return key == "alone"; }
  [[nodiscard]] bool is_baseline() const {
    return treatment != ab::Treatment::none && treatment != ab::Treatment::shim;
  }
  [[nodiscard]] Spread spread(std::size_t tenant, Metric metric) const;
};

struct PieceRun {
  std::uint64_t piece_bytes = 0;
  ab::Result result;
};

struct Comparison {
  Agenda agenda;
  std::vector<Arm> arms;  // alone, shared, shimmed, then the baselines
  std::vector<PieceRun> piece_sweep;
  std::vector<std::string> notes;
  std::optional<bool> nccl_is_isolated;  // only for the built-in scenario that checks it

  [[nodiscard]] const Arm& alone() const { return arms[0]; }
  [[nodiscard]] const Arm& shared() const { return arms[1]; }
  [[nodiscard]] const Arm& shimmed() const { return arms[2]; }
  [[nodiscard]] bool is_modelled() const { return !agenda.plan.device; }
};

Comparison compare(const Agenda& agenda, const Runner& runner, std::ostream& progress);

// Whether the two would give the same figures alone.
bool sends_alike(const ab::Tenant& first, const ab::Tenant& second);

// Each tenant counts for the part of the measured time in which it runs.
double total_gbps(const ab::Scenario& scenario, const ab::Result& result);

// If much of the tenant's bulk stayed whole with the shim: the main reason, and its fix.
std::optional<std::string> unsplit_bulk(const Comparison& comparison, std::size_t tenant);

// The shim's last summary event, or null.
nlohmann::ordered_json shim_summary(const ab::Figures& figures);

}  // namespace perf_shim::cli
