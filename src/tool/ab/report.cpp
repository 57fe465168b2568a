#include "report.hpp"

#include <fmt/core.h>

#include <array>
#include <numeric>
#include <set>

#include "format.hpp"
#include "model_flags.hpp"
#include "perf_shim/config/values.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::cli {
namespace {

using ab::Figures;

constexpr std::size_t min_group_tenants = 5;
constexpr std::array<Metric, 6> columns{&Figures::p50_us, &Figures::p99_us, &Figures::p999_us,
                                        &Figures::gbps,   &Figures::mops,   &Figures::cpu_cores};

// A transfer of one message takes what the latency columns show.
bool has_long_transfers(const ab::Tenant& tenant) {
  return tenant.transfer_bytes > tenant.message_bytes;
}

bool shows_transfers(const Comparison& comparison) {
  return std::ranges::any_of(comparison.agenda.scenario.tenants, has_long_transfers);
}

// What the tenant would judge a run by.
Metric merit_of(const ab::Tenant& tenant) {
  if (ab::is_latency_probe(tenant) || tenant.step_bytes > 0) return &Figures::p99_us;
  // The gaps would hide most of a loss from the mean rate.
  if (ab::sends_in_transfers(tenant) && tenant.gap_ns > 0) return &Figures::transfer_mean_us;
  return tenant.message_bytes <= 1_KiB ? &Figures::mops : &Figures::gbps;
}

// Over the repeats for one tenant, and over the tenants' medians for several.
Spread group_spread(const Arm& arm, const TenantGroup& group, Metric metric) {
  if (group.count == 1) return arm.spread(group.first, metric);
  std::vector<std::size_t> members(group.count);
  std::iota(members.begin(), members.end(), group.first);
  return spread_of(members, [&](std::size_t member) { return arm.spread(member, metric).median; });
}

std::string versus_alone(Metric merit, double figure, double alone) {
  if (alone <= 0 || figure <= 0) return "-";
  if (merit == &Figures::p99_us) return fmt::format("{:.2f}x p99", figure / alone);
  if (merit == &Figures::transfer_mean_us) return fmt::format("{:.2f}x time", figure / alone);
  return fmt::format("{:.1f}% rate", 100 * figure / alone);
}

std::string range_text(const Spread& spread, Metric metric) {
  std::string_view unit = "Gb/s";
  if (metric == &Figures::p99_us || metric == &Figures::transfer_mean_us) unit = "us";
  if (metric == &Figures::mops) unit = "M/s";
  return fmt::format("{}-{} {}", format_figure(spread.least), format_figure(spread.most), unit);
}

std::vector<Table::Row> group_rows(const Comparison& comparison, const TenantGroup& group) {
  const Metric merit = merit_of(comparison.agenda.scenario.tenants[group.first]);
  const double alone = group_spread(comparison.alone(), group, merit).median;
  std::vector<Table::Row> rows;
  for (const Arm& arm : comparison.arms) {
    Table::Row row{rows.empty() ? group.name : "", std::string(arm.label)};
    for (const Metric metric : columns) {
      const double median = group_spread(arm, group, metric).median;
      row.push_back(metric == &Figures::cpu_cores ? fmt::format("{:.2f}", median)
                                                  : format_figure(median));
    }
    if (shows_transfers(comparison)) {
      const double transfer_us = group_spread(arm, group, &Figures::transfer_mean_us).median;
      row.push_back(transfer_us > 0 ? format_figure(transfer_us) : "-");
    }
    const Spread spread = group_spread(arm, group, merit);
    row.push_back(arm.is_alone() ? "" : versus_alone(merit, spread.median, alone));
    if (comparison.agenda.repeats > 1 || group.count > 1) row.push_back(range_text(spread, merit));
    rows.push_back(row);
  }
  return rows;
}

std::vector<Table::Row> total_rows(const Comparison& comparison) {
  std::vector<Table::Row> rows;
  for (const Arm& arm : comparison.arms) {
    if (arm.is_alone()) continue;
    const Spread total = spread_of(arm.repeats, [&](const ab::Result& result) {
      return total_gbps(comparison.agenda.scenario, result);
    });
    rows.push_back({rows.empty() ? "(all)" : "", std::string(arm.label), "", "", "",
                    format_figure(total.median)});
  }
  return rows;
}

std::string attachment_note(const Comparison& comparison) {
  const std::vector<Figures>& tenants = comparison.shimmed().repeats.at(0).tenants;
  std::set<std::string> backends;
  std::size_t attached = 0;
  for (const Figures& figures : tenants) {
    const auto summary = shim_summary(figures);
    if (summary.is_null()) continue;
    ++attached;
    backends.insert(summary.value("backend", "unknown"));
  }
  std::string note = fmt::format("The shim attached to {} of {} tenants", attached, tenants.size());
  for (const std::string& backend : backends) {
    note += (backend == *backends.begin() ? "; back end: " : ", ") + backend;
  }
  if (const std::uint64_t chunk_bytes = comparison.agenda.plan.chunk_bytes; chunk_bytes != 0) {
    note += "; pieces of " + format_bytes(chunk_bytes);
  }
  return note + '.';
}

std::string describe_settings(const ab::Tenant& tenant) {
  std::string text;
  if (!tenant.managed) text += ", never shimmed";
  if (tenant.weight != 1) text += fmt::format(", weight {:g}", tenant.weight);
  if (!tenant.group.empty()) text += ", in group " + tenant.group;
  if (tenant.rate_cap_bytes_per_ns > 0)
    text += fmt::format(", capped at {:g} Gb/s", 8 * tenant.rate_cap_bytes_per_ns);
  if (tenant.latency_target_ns > 0) text += ", target " + format_ns(tenant.latency_target_ns);
  if (tenant.fabric_target_ns > 0) text += ", fabric target " + format_ns(tenant.fabric_target_ns);
  if (tenant.spread_paths != SpreadPaths::no)
    text += tenant.spread_paths == SpreadPaths::move ? ", paths moved" : ", paths spread";
  return text;
}

}  // namespace

std::vector<TenantGroup> tenant_groups(const ab::Scenario& scenario) {
  const std::vector<ab::Tenant>& tenants = scenario.tenants;
  std::vector<TenantGroup> groups;
  for (std::size_t first = 0; first < tenants.size(); first += groups.back().count) {
    const ab::Tenant& leader = tenants[first];
    const auto is_peer = [&](const ab::Tenant& other) {
      return sends_alike(leader, other) && leader.weight == other.weight &&
             leader.managed == other.managed && leader.group == other.group &&
             leader.rate_cap_bytes_per_ns == other.rate_cap_bytes_per_ns &&
             leader.latency_target_ns == other.latency_target_ns &&
             leader.classes_each_qp == other.classes_each_qp && leader.spins == other.spins;
    };
    std::size_t end = first + 1;
    while (end < tenants.size() && is_peer(tenants[end])) ++end;
    if (end - first < min_group_tenants) {
      groups.push_back({leader.name, first});
    } else {
      groups.push_back({leader.name + ".." + tenants[end - 1].name, first, end - first});
    }
  }
  return groups;
}

std::string provenance(const Comparison& comparison) {
  const ab::Plan& plan = comparison.agenda.plan;
  const int repeats = comparison.agenda.repeats;
  const std::string medians = repeats > 1 ? fmt::format(", median of {} runs", repeats) : "";
  if (plan.device) {
    return fmt::format("Measured on {} {}, {} a run{}.", plan.device->name,
                       plan.device->peer.empty() ? "in loopback" : "to " + plan.device->peer,
                       format_ns(plan.device->duration_ns), medians);
  }
  const std::string flags = changed_model_flags(plan.profile);
  return fmt::format(
      "Modelled, not measured: the emulated NIC at {}{:g} Gb/s{}{}, {} a run{}.",
      plan.profile.is_bond ? "2 x " : "", plan.profile.link_gbps,
      plan.profile.link_gbps == 100 && !plan.profile.is_bond ? "" : " (not calibrated)",
      flags.empty() ? "" : " with " + flags,
      format_ns(comparison.agenda.scenario.modelled_duration_ns), medians);
}

std::string describe_traffic(const ab::Tenant& tenant) {
  constexpr std::array opcodes{"writes", "reads", "writes with immediates", "sends"};  // by Opcode
  std::string text = fmt::format("{} {}, depth {}", format_bytes(tenant.message_bytes),
                                 opcodes[static_cast<std::size_t>(tenant.opcode)], tenant.depth);
  if (tenant.qps > 1) text += fmt::format(" on each of {} QPs", tenant.qps);
  if (tenant.list > 1) text += fmt::format(", in lists of {}", tenant.list);
  if (tenant.signal_every > tenant.list)
    text += fmt::format(", one in {} signalled", tenant.signal_every);
  if (tenant.is_nccl) text += ", posted as NCCL does";
  if (tenant.is_ucx) text += ", through UCX";
  if (tenant.transfer_bytes > tenant.message_bytes) {
    text += ", in transfers of " + format_bytes(tenant.transfer_bytes);
  }
  if (tenant.gap_ns > 0) text += ", with gaps of " + format_ns(tenant.gap_ns);
  if (tenant.step_bytes > 0) text += ", beside steps of " + format_bytes(tenant.step_bytes);
  if (tenant.sleeps) text += ", sleeping";
  if (tenant.poll_every_ns > 0) text += ", polling every " + format_ns(tenant.poll_every_ns);
  if (!tenant.stalls) text += ", never stalled";
  text += describe_settings(tenant);
  if (!tenant.host.empty()) text += ", on " + printable(tenant.host);
  if (!tenant.peers.empty()) text += ", with " + printable(listed(tenant.peers));
  if (tenant.classes_each_qp) text += ", classed per QP";
  if (tenant.spins) text += ", with a spinning shim";
  if (!ab::has_default_distance(tenant)) {
    text += tenant.distances.size() > 1 ? ", distances" : ", distance";
    for (const std::uint32_t distance : tenant.distances) text += fmt::format(" {}", distance);
  }
  if (tenant.start > 0 || tenant.stop < 1) {
    text += fmt::format(", from {:g}% to {:g}% of the run", 100 * tenant.start, 100 * tenant.stop);
  }
  return text;
}

Table comparison_table(const Comparison& comparison) {
  Table table{{"tenant", "run", "p50 us", "p99 us", "p99.9 us", "Gb/s", "M/s", "cores"}};
  if (shows_transfers(comparison)) table.headings.emplace_back("transfer us");
  table.headings.emplace_back("vs alone");
  for (const TenantGroup& group : tenant_groups(comparison.agenda.scenario)) {
    table.groups.push_back(group_rows(comparison, group));
    if (table.groups.back()[0].size() > table.headings.size()) table.headings.emplace_back("range");
  }
  const auto is_bulk = [](const ab::Tenant& tenant) {
    return merit_of(tenant) != &Figures::p99_us && tenant.message_bytes > 1_KiB;
  };
  if (std::ranges::count_if(comparison.agenda.scenario.tenants, is_bulk) > 1) {
    table.groups.push_back(total_rows(comparison));
  }
  return table;
}

std::vector<std::string> footnotes(const Comparison& comparison) {
  std::vector<std::string> notes;
  if (comparison.agenda.baselines) {
    notes.emplace_back("* Our reimplementations of published policies, not their authors' code.");
  }
  for (const TenantGroup& group : tenant_groups(comparison.agenda.scenario)) {
    if (group.count == 1) continue;
    notes.push_back(
        fmt::format("{}: the median and the range of {} tenants.", group.name, group.count));
  }
  if (ab::has_fabric(comparison.agenda.scenario)) {
    notes.push_back(
        fmt::format("The fabric has published parameters, and is not calibrated. PFC pauses after "
                    "the warm-up: {} shared, {} shimmed.",
                    comparison.shared().repeats.at(0).pfc_pauses,
                    comparison.shimmed().repeats.at(0).pfc_pauses));
  }
  notes.push_back(attachment_note(comparison));
  for (const std::string& note : comparison.notes) notes.push_back("Note: " + note);
  if (const auto isolated = comparison.nccl_is_isolated) {
    notes.push_back(std::string(*isolated ? "PASSED: NCCL's traffic is isolated"
                                          : "FAILED: NCCL's traffic is not isolated") +
                    (comparison.is_modelled() ? " (modelled)." : "."));
  }
  return notes;
}

void print_comparison(std::ostream& out, const Comparison& comparison) {
  const ab::Scenario& scenario = comparison.agenda.scenario;
  out << printable(scenario.name) << '\n';
  for (const TenantGroup& group : tenant_groups(scenario)) {
    out << "  " << printable(group.name) << ": " << describe_traffic(scenario.tenants[group.first])
        << '\n';
  }
  out << printable(provenance(comparison)) << "\n\n";
  print_table(out, comparison_table(comparison));
  out << '\n';
  for (const std::string& note : footnotes(comparison)) out << printable(note) << '\n';
}

}  // namespace perf_shim::cli
