#include "comparison.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <stdexcept>
#include <tuple>

#include "format.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::cli {
namespace {

using ab::Treatment;

constexpr std::array swept_piece_bytes{2_KiB,  4_KiB,  8_KiB,   16_KiB,
                                       32_KiB, 64_KiB, 128_KiB, 256_KiB};

std::vector<Arm> arms_for(const Agenda& agenda) {
  std::vector<Arm> arms{{"alone", "alone", Treatment::none},
                        {"shared", "shared", Treatment::none},
                        {"shimmed", "shimmed", Treatment::shim},
                        {"paper", "paper*", Treatment::paper},
                        {"justitia_strict", "Justitia strict*", Treatment::justitia_strict},
                        {"justitia_relaxed", "Justitia relaxed*", Treatment::justitia_relaxed}};
  if (!agenda.baselines) std::erase_if(arms, std::mem_fn(&Arm::is_baseline));
  return arms;
}

class Session {
 public:
  Session(const Agenda& agenda, const Runner& runner, std::ostream& progress)
      : agenda_(agenda), runner_(runner), progress_(progress), arms_(arms_for(agenda)) {}

  Comparison run_all() {
    // Interleaved, so that a drift of the machine falls on every arm.
    for (int repeat = 0; repeat < agenda_.repeats; ++repeat) {
      for (Arm& arm : arms_) run_arm(arm, repeat);
      std::erase_if(arms_, [](const Arm& arm) { return arm.repeats.empty(); });
    }
    std::vector<PieceRun> sweep;
    if (agenda_.piece_sweep) sweep = sweep_pieces();
    if (agenda_.plan.device && !std::ranges::all_of(tenants(), ab::has_default_distance)) {
      notes_.emplace_back("distance has no effect on a real device");
    }
    return {agenda_, std::move(arms_), std::move(sweep), std::move(notes_)};
  }

 private:
  [[nodiscard]] const std::vector<ab::Tenant>& tenants() const { return agenda_.scenario.tenants; }

  [[nodiscard]] std::size_t first_like(const ab::Tenant& tenant) const {
    std::size_t index = 0;
    while (!sends_alike(tenants()[index], tenant)) ++index;
    return index;
  }

  [[nodiscard]] std::size_t planned_runs() const {
    std::size_t each_repeat = arms_.size() - 1;
    for (std::size_t index = 0; index < tenants().size(); ++index) {
      if (first_like(tenants()[index]) == index) ++each_repeat;
    }
    return each_repeat * static_cast<std::size_t>(agenda_.repeats) +
           (agenda_.piece_sweep ? swept_piece_bytes.size() : 0);
  }

  ab::Result run(const ab::Scenario& scenario, const ab::Plan& plan, const std::string& title) {
    progress_ << '[' << ++started_runs_ << '/' << total_runs_ << "] " << printable(title)
              << std::endl;
    try {
      return runner_(scenario, plan);
    } catch (const std::exception& error) {
      throw std::runtime_error(title + ": " + error.what());
    }
  }

  ab::Result run_each_alone(const ab::Plan& plan) {
    ab::Result all;
    for (const ab::Tenant& tenant : tenants()) {
      if (const std::size_t twin = first_like(tenant); twin < all.tenants.size()) {
        all.tenants.push_back(all.tenants[twin]);
        all.tenants.back().tenant = tenant.name;
        continue;
      }
      ab::Scenario solo = agenda_.scenario;
      solo.tenants = {tenant};
      solo.tenants[0].start = 0;
      solo.tenants[0].stop = 1;
      const ab::Result result = run(solo, plan, tenant.name + " alone");
      all.duration_ns = result.duration_ns;
      all.tenants.push_back(result.tenants.at(0));
    }
    return all;
  }

  // Leaves the arm with no repeats if the device cannot run it.
  void run_arm(Arm& arm, int repeat) {
    ab::Plan plan = agenda_.plan;
    plan.treatment = arm.treatment;
    plan.seed += static_cast<std::uint64_t>(repeat);
    const std::string title =
        std::string(arm.key) + (arm.is_baseline() ? " (our reimplementation)" : "");
    try {
      arm.repeats.push_back(arm.is_alone() ? run_each_alone(plan)
                                           : run(agenda_.scenario, plan, title));
    } catch (const std::exception& error) {
      const bool may_lack_waits = plan.device || plan.profile.variant != nic::Variant::works;
      if (!may_lack_waits || arm.treatment != Treatment::paper) throw;
      notes_.push_back(std::string("skipped ") + error.what());
      arm.repeats.clear();
      total_runs_ -= static_cast<std::size_t>(agenda_.repeats - repeat - 1);
    }
  }

  std::vector<PieceRun> sweep_pieces() {
    std::vector<PieceRun> sweep;
    ab::Plan plan = agenda_.plan;
    plan.treatment = Treatment::shim;
    for (const std::uint64_t piece_bytes : swept_piece_bytes) {
      plan.chunk_bytes = piece_bytes;
      const std::string title = "shimmed, in pieces of " + format_bytes(piece_bytes);
      sweep.push_back({piece_bytes, run(agenda_.scenario, plan, title)});
    }
    return sweep;
  }

  const Agenda& agenda_;
  const Runner& runner_;
  std::ostream& progress_;
  std::vector<Arm> arms_;
  std::vector<std::string> notes_;
  std::size_t total_runs_ = planned_runs();
  std::size_t started_runs_ = 0;
};

// One note for all the tenants with one cause.
void note_unsplit_bulk(Comparison& comparison) {
  const std::vector<ab::Tenant>& tenants = comparison.agenda.scenario.tenants;
  std::map<std::string, std::string> names_by_cause;
  for (std::size_t index = 0; index < tenants.size(); ++index) {
    if (const auto cause = unsplit_bulk(comparison, index)) {
      std::string& names = names_by_cause[*cause];
      names += (names.empty() ? "" : ", ") + tenants[index].name;
    }
  }
  for (const auto& [cause, names] : names_by_cause) {
    comparison.notes.push_back("much of the bulk of " + names + " was not split: " + cause);
  }
}

}  // namespace

Spread Arm::spread(std::size_t tenant, Metric metric) const {
  return spread_of(repeats, [&](const ab::Result& run) { return run.tenants.at(tenant).*metric; });
}

Comparison compare(const Agenda& agenda, const Runner& runner, std::ostream& progress) {
  Comparison comparison = Session(agenda, runner, progress).run_all();
  note_unsplit_bulk(comparison);
  return comparison;
}

bool sends_alike(const ab::Tenant& first, const ab::Tenant& second) {
  const auto traffic = [](const ab::Tenant& tenant) {
    return std::tuple(tenant.opcode, tenant.is_nccl, tenant.is_ucx,
                      ab::requests_per_completion(tenant), tenant.message_bytes, tenant.qps,
                      tenant.depth, tenant.list, tenant.gap_ns, tenant.transfer_bytes,
                      tenant.sleeps, tenant.poll_every_ns, tenant.step_bytes, tenant.distances,
                      tenant.stalls, ab::rack_of(tenant.host), tenant.peers);
  };
  return traffic(first) == traffic(second);
}

double total_gbps(const ab::Scenario& scenario, const ab::Result& result) {
  double total = 0;
  for (std::size_t index = 0; index < scenario.tenants.size(); ++index) {
    const ab::Tenant& tenant = scenario.tenants[index];
    const double measured = tenant.stop - std::max(tenant.start, scenario.warm_up);
    total += result.tenants.at(index).gbps * measured / (1 - scenario.warm_up);
  }
  return total;
}

std::optional<std::string> unsplit_bulk(const Comparison& comparison, std::size_t tenant) {
  constexpr std::uint64_t usual_piece_bytes = 16_KiB;
  constexpr double least_part = 0.4;
  if (comparison.agenda.scenario.tenants.at(tenant).message_bytes <= usual_piece_bytes)
    return std::nullopt;
  for (const ab::Result& run : comparison.shimmed().repeats) {
    const ab::Figures& figures = run.tenants.at(tenant);
    const auto summary = shim_summary(figures);
    if (!summary.contains("unsplit") || summary["unsplit"].empty()) continue;
    const std::vector<double>& steps = figures.timeline_gbps;
    const double mean_gbps = std::reduce(steps.begin(), steps.end()) /
                             static_cast<double>(std::max<std::size_t>(steps.size(), 1));
    const double sent_bytes = mean_gbps / 8 * static_cast<double>(run.duration_ns);
    if (summary.value("unsplit_bytes", 0.0) < least_part * sent_bytes) continue;
    const auto& causes = summary["unsplit"];
    const auto& main = *std::max_element(
        causes.begin(), causes.end(),
        [](const auto& one, const auto& other) { return one["bytes"] < other["bytes"]; });
    return main.value("reason", "") + "; to fix it: " + main.value("fix", "");
  }
  return std::nullopt;
}

nlohmann::ordered_json shim_summary(const ab::Figures& figures) {
  nlohmann::ordered_json summary;
  for (const auto& event : figures.events) {
    if (event.value("event", "") == "summary") summary = event;
  }
  return summary;
}

}  // namespace perf_shim::cli
