#include "page_charts.hpp"

#include <fmt/core.h>

#include <cmath>

#include "format.hpp"
#include "report.hpp"

namespace perf_shim::cli {
namespace {

Series series_for(const Arm& arm) {
  return {std::string(arm.label), std::string(arm.key) + (arm.is_baseline() ? " baseline" : "")};
}

// Empty for an event that is not a decision.
std::string label_of(const nlohmann::ordered_json& event) {
  std::string kind = event.value("event", "");
  if (kind == "protection") return "protection " + event.value("state", "");
  if (kind == "class") return "class " + event.value("class", "");
  if (kind == "window") return "window: " + event.value("regime", "");
  if (kind == "backend" || !event.contains("reason")) return {};
  return kind;
}

// A group's rates add up; of its latencies the worst counts.
std::vector<Point> timeline_of(const ab::Result& result, const TenantGroup& group, bool latency) {
  std::vector<Point> points;
  for (std::size_t member = group.first; member < group.first + group.count; ++member) {
    const ab::Figures& figures = result.tenants.at(member);
    const auto& values = latency ? figures.timeline_worst_us : figures.timeline_gbps;
    points.resize(std::max(points.size(), values.size()));
    const double run_ms = static_cast<double>(result.duration_ns) / 1_ms;
    for (std::size_t step = 0; step < values.size(); ++step) {
      Point& point = points[step];
      point.x = run_ms * (static_cast<double>(step) + 0.5) / static_cast<double>(values.size());
      point.y = latency ? std::max(point.y, values[step]) : point.y + values[step];
    }
  }
  return points;
}

Chart timeline_chart(const Comparison& comparison, const TenantGroup& group) {
  const ab::Scenario& scenario = comparison.agenda.scenario;
  const ab::Result& shimmed = comparison.shimmed().repeats.at(0);
  const double run_ms = static_cast<double>(shimmed.duration_ns) / 1_ms;
  const bool latency = ab::is_latency_probe(scenario.tenants[group.first]);
  Chart chart{.title = group.name + (latency ? ": worst latency" : ": throughput"),
              .x = {"time (ms)", linear_ticks(run_ms)},
              .y = {latency ? "latency (\u00b5s)" : "Gb/s", {}, latency},
              .shaded_until_x = run_ms * scenario.warm_up};
  if (group.count > 1) chart.title += ", together";
  for (const Arm* arm : {&comparison.shared(), &comparison.shimmed()}) {
    chart.series.push_back(series_for(*arm));
    chart.series.back().points = timeline_of(arm->repeats.at(0), group, latency);
  }
  for (const LoggedDecision& decision : decisions_in(shimmed)) {
    const bool is_own =
        decision.tenant >= group.first && decision.tenant < group.first + group.count;
    if (!is_own && !(latency && decision.concerns_all)) continue;
    chart.marks.push_back(
        {decision.run_ms, decision.label,
         fmt::format("{:.2f} ms, {}, {}: {}", decision.run_ms,
                     scenario.tenants[decision.tenant].name, decision.label, decision.reason)});
  }
  return chart;
}

// The one with the least in flight, which suffers most from the others' pieces.
std::size_t most_sensitive(const std::vector<ab::Tenant>& tenants) {
  const auto found = std::ranges::min_element(tenants, {}, [](const ab::Tenant& tenant) {
    return std::pair(!ab::is_latency_probe(tenant),
                     tenant.message_bytes * tenant.depth * tenant.qps);
  });
  return static_cast<std::size_t>(found - tenants.begin());
}

// The swept runs as a curve, against level lines for the other runs.
Chart piece_chart(const Comparison& comparison, Chart chart, bool with_alone,
                  const std::function<double(const ab::Result&)>& figure_of) {
  chart.x = {"piece size", {}, true};
  Series swept{"shimmed, with a fixed piece size", "swept", {}, true};
  for (const PieceRun& run : comparison.piece_sweep) {
    const auto bytes = static_cast<double>(run.piece_bytes);
    chart.x.ticks.push_back({bytes, format_bytes(run.piece_bytes)});
    swept.points.push_back({bytes, figure_of(run.result)});
  }
  for (const Arm& arm : comparison.arms) {
    if (arm.is_baseline() || (arm.is_alone() && !with_alone)) continue;
    const double level = spread_of(arm.repeats, figure_of).median;
    chart.series.push_back(series_for(arm));
    chart.series.back().points = {{chart.x.ticks.front().value, level},
                                  {chart.x.ticks.back().value, level}};
  }
  chart.series.push_back(swept);
  return chart;
}

}  // namespace

std::vector<LoggedDecision> decisions_in(const ab::Result& result) {
  std::vector<LoggedDecision> decisions;
  for (std::size_t tenant = 0; tenant < result.tenants.size(); ++tenant) {
    for (const auto& event : result.tenants[tenant].events) {
      const std::string label = label_of(event);
      if (label.empty()) continue;
      decisions.push_back({event.value("run_ms", 0.0), tenant, label, event.value("reason", ""),
                           event.value("event", "") == "protection"});
    }
  }
  std::ranges::stable_sort(decisions, {}, &LoggedDecision::run_ms);
  return decisions;
}

std::vector<Chart> latency_charts(const Comparison& comparison) {
  const ab::Scenario& scenario = comparison.agenda.scenario;
  std::vector<Chart> charts;
  for (const TenantGroup& group : tenant_groups(scenario)) {
    Chart chart{
        .title = scenario.tenants[group.first].name,
        .x = {"percentile",
              {{0, "0"}, {std::log10(2.0), "50"}, {1, "90"}, {2, "99"}, {3, "99.9"}, {4, "99.99"}}},
        .y = {"latency (\u00b5s)", {}, true}};
    for (const Arm& arm : comparison.arms) {
      Series series = series_for(arm);
      for (const auto& [quantile, latency_us] :
           arm.repeats.at(0).tenants.at(group.first).latency_quantiles) {
        series.points.push_back({-std::log10(1 - quantile), latency_us});
      }
      chart.series.push_back(series);
    }
    charts.push_back(chart);
  }
  return charts;
}

std::vector<Chart> timeline_charts(const Comparison& comparison) {
  std::vector<Chart> charts;
  for (const TenantGroup& group : tenant_groups(comparison.agenda.scenario)) {
    charts.push_back(timeline_chart(comparison, group));
  }
  return charts;
}

std::vector<Chart> piece_charts(const Comparison& comparison) {
  if (comparison.piece_sweep.size() < 2) return {};
  const ab::Scenario& scenario = comparison.agenda.scenario;
  const std::size_t watched = most_sensitive(scenario.tenants);
  const Chart latency{.title = scenario.tenants[watched].name + ": p99 latency",
                      .y = {"latency (\u00b5s)"}};
  const Chart throughput{.title = "All tenants: throughput", .y = {"Gb/s"}};
  return {piece_chart(comparison, latency, true,
                      [&](const ab::Result& result) { return result.tenants.at(watched).p99_us; }),
          piece_chart(comparison, throughput, false,
                      [&](const ab::Result& result) { return total_gbps(scenario, result); })};
}

}  // namespace perf_shim::cli
