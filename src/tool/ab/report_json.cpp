#include <array>

#include "emulator/distance.hpp"
#include "model_flags.hpp"
#include "perf_shim/host/record.hpp"
#include "report.hpp"

namespace perf_shim::cli {
namespace {

using Json = nlohmann::ordered_json;
using ab::Figures;

constexpr std::array<std::pair<const char*, Metric>, 7> metrics{{
    {"p50_us", &Figures::p50_us},
    {"p99_us", &Figures::p99_us},
    {"p999_us", &Figures::p999_us},
    {"gbps", &Figures::gbps},
    {"mops", &Figures::mops},
    {"cpu_cores", &Figures::cpu_cores},
    {"wakeups_per_second", &Figures::wakeups_per_second},
}};

constexpr std::array<std::pair<const char*, Metric>, 3> transfer_metrics{{
    {"transfer_mean_us", &Figures::transfer_mean_us},
    {"transfer_p50_us", &Figures::transfer_p50_us},
    {"transfer_p99_us", &Figures::transfer_p99_us},
}};

Json arm_json(const Arm& arm, const ab::Scenario& scenario) {
  Json tenants = Json::object();
  const std::vector<Figures>& first = arm.repeats.at(0).tenants;
  for (std::size_t index = 0; index < first.size(); ++index) {
    Json figures;
    Json spreads;
    const auto add = [&](const char* name, const Spread& spread) {
      figures[name] = spread.median;
      spreads[name] = {{"min", spread.least}, {"max", spread.most}};
    };
    for (const auto& [name, metric] : metrics) add(name, arm.spread(index, metric));
    if (ab::sends_in_transfers(scenario.tenants.at(index))) {
      for (const auto& [name, metric] : transfer_metrics) {
        const Spread spread = arm.spread(index, metric);
        figures[name] = nullptr;
        if (spread.least > 0) add(name, spread);
      }
    }
    figures["spread"] = spreads;
    if (arm.treatment == ab::Treatment::shim) figures["shim"] = shim_summary(first[index]);
    tenants[first[index].tenant] = figures;
  }
  return tenants;
}

Json fabric_json(const Comparison& comparison) {
  Json fabric{{"calibrated", false}, {"uplinks", comparison.agenda.scenario.uplinks}};
  for (const std::string& host : comparison.shared().repeats.at(0).hosts) {
    PeerId peer;
    peer.bytes = nic::address_of_host(static_cast<std::uint32_t>(fabric["hosts"].size()));
    fabric["hosts"][host] = text_of(peer);
  }
  for (const Arm& arm : comparison.arms)
    fabric["pfc_pauses"][std::string(arm.key)] = arm.repeats.at(0).pfc_pauses;
  return fabric;
}

Json piece_json(const PieceRun& run) {
  Json tenants;
  for (const Figures& figures : run.result.tenants) {
    for (const auto& [name, metric] : metrics) tenants[figures.tenant][name] = figures.*metric;
  }
  return {{"piece_bytes", run.piece_bytes}, {"tenants", tenants}};
}

}  // namespace

Json comparison_json(const Comparison& comparison) {
  const Agenda& agenda = comparison.agenda;
  const ab::Plan& plan = agenda.plan;
  Json report{
      {"version", 1}, {"scenario", agenda.scenario.name}, {"modelled", comparison.is_modelled()}};
  if (plan.device) {
    report["device"] = plan.device->name;
    if (!plan.device->peer.empty()) report["peer"] = plan.device->peer;
  } else {
    report["device"] = "emulated";
    report["link_gbps"] = plan.profile.link_gbps;
    report["seed"] = plan.seed;
    report["model"] = model_json(plan.profile);
  }
  if (ab::has_fabric(agenda.scenario)) report["fabric"] = fabric_json(comparison);
  report["duration_ms"] = static_cast<double>(comparison.shared().repeats.at(0).duration_ns) / 1_ms;
  report["repeats"] = agenda.repeats;
  report["backend"] = plan.backend;
  report["chunk_bytes"] = plan.chunk_bytes;
  report["reimplementations"] = Json::array();
  for (const Arm& arm : comparison.arms) {
    report["runs"][std::string(arm.key)] = arm_json(arm, agenda.scenario);
    if (arm.is_baseline()) report["reimplementations"].push_back(arm.key);
  }
  for (const PieceRun& run : comparison.piece_sweep)
    report["piece_sweep"].push_back(piece_json(run));
  if (comparison.nccl_is_isolated) report["nccl_is_isolated"] = *comparison.nccl_is_isolated;
  report["notes"] = comparison.notes;
  return report;
}

}  // namespace perf_shim::cli
