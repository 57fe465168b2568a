#include "page.hpp"

#include <fmt/core.h>

#include "page_charts.hpp"
#include "report.hpp"

namespace perf_shim::cli {
namespace {

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --paper: #fff; --ink: #1b2330; --faint: #5b6675;
  --line: #dde2e8; --shade: #f2f4f7; --accent: #0072b2; --tint: #e8f3fa }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14181e; --ink: #e4e8ee; --faint: #9aa5b4;
    --line: #323a45; --shade: #1d232b; --accent: #56b4e9; --tint: #172a38 } }
body { max-width: 1100px; margin: 2rem auto; padding: 0 1rem; background: var(--paper);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin: 0 }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .2rem }
p { margin: .2rem 0; color: var(--faint) }
.provenance { margin: .8rem 0; padding: .5rem .8rem; color: var(--ink);
  background: var(--shade); border-left: 4px solid #e69f00 }
.scroll { overflow-x: auto; margin: .8rem 0 }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; text-align: right; white-space: nowrap }
th { color: var(--faint) }
tbody { border-top: 1px solid var(--line) }
.label { text-align: left }
.chosen td + td { background: var(--tint); font-weight: 600 }
summary { cursor: pointer; margin-top: .8rem }
.charts { display: grid; gap: 1.4rem 2rem; margin-top: 1rem;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 420px), 1fr)) }
figure { margin: 0 }
figcaption { font-weight: 600 }
svg { display: block; width: 100%; font-size: 12px; fill: var(--faint) }
.grid { stroke: var(--line) }
.shade { fill: var(--shade) }
.rule { stroke: var(--faint); stroke-dasharray: 2 4; opacity: .6 }
.series { fill: currentColor }
.series path { fill: none; stroke: currentColor; stroke-width: 2;
  stroke-linejoin: round; stroke-linecap: round }
.series.shimmed path { stroke-width: 2.8 }
.series.baseline path { stroke-width: 1.4; stroke-dasharray: 5 4 }
.legend { display: flex; flex-wrap: wrap; gap: 0 1rem; justify-content: center; font-size: 13px }
.legend i { display: inline-block; width: 18px; margin-right: 5px; vertical-align: middle;
  border-top: 3px solid }
.legend i.baseline { border-top: 2px dashed }
.alone { color: #8a94a2 } .shared { color: #d55e00 } .shimmed { color: var(--accent) }
.paper { color: #cc79a7 } .justitia_strict { color: #009e73 } .justitia_relaxed { color: #c99700 }
.swept { color: var(--ink) }
</style>
)";

std::string element(std::string_view tag, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>\n", tag, html_escaped(text));
}

std::string row_html(const Table& table, const Table::Row& row, std::string_view tag) {
  std::string html = row.at(1) == "shimmed" ? "<tr class=\"chosen\">" : "<tr>";
  for (std::size_t column = 0; column < table.headings.size(); ++column) {
    html += fmt::format("<{0}{1}>{2}</{0}>", tag,
                        column < table.label_columns ? " class=\"label\"" : "",
                        column < row.size() ? html_escaped(row[column]) : "");
  }
  return html + "</tr>\n";
}

std::string table_html(const Table& table) {
  std::string html =
      "<div class=\"scroll\"><table><thead>" + row_html(table, table.headings, "th") + "</thead>";
  for (const auto& group : table.groups) {
    html += "<tbody>";
    for (const Table::Row& row : group) html += row_html(table, row, "td");
    html += "</tbody>";
  }
  return html + "</table></div>\n";
}

std::string section_html(std::string_view title, std::string_view lead,
                         const std::vector<Chart>& charts) {
  if (charts.empty()) return {};
  std::string html = element("h2", title) + element("p", lead) + "<div class=\"charts\">\n";
  for (const Chart& chart : charts) html += chart_html(chart);
  return html + "</div>\n";
}

std::string decisions_html(const ab::Result& shimmed) {
  std::vector<Table::Row> rows;
  for (const LoggedDecision& decision : decisions_in(shimmed)) {
    rows.push_back({fmt::format("{:.2f}", decision.run_ms), shimmed.tenants[decision.tenant].tenant,
                    decision.label, decision.reason});
  }
  if (rows.empty()) return element("p", "The shim logged no decisions.");
  return "<details>" + element("summary", fmt::format("The shim's decisions ({})", rows.size())) +
         table_html({{"ms", "tenant", "decision", "reason"}, {rows}, 4}) + "</details>\n";
}

}  // namespace

std::string comparison_page(const Comparison& comparison) {
  const ab::Scenario& scenario = comparison.agenda.scenario;
  const std::string title = "perf-shim ab: " + scenario.name;
  std::string html = std::string(head) + element("title", title) + element("h1", title);
  html += "<p class=\"provenance\">" + html_escaped(provenance(comparison)) + "</p>\n";
  for (const TenantGroup& group : tenant_groups(scenario)) {
    html += fmt::format("<p><b>{}</b>: {}</p>\n", html_escaped(group.name),
                        html_escaped(describe_traffic(scenario.tenants[group.first])));
  }
  html += table_html(comparison_table(comparison));
  for (const std::string& note : footnotes(comparison)) html += element("p", note);
  if (comparison.agenda.repeats > 1) {
    html += element("p", "Each curve below is from one run: the first of its kind.");
  }

  html += section_html(
      "Latency distributions",
      std::string("From a post to its completion, after the warm-up. Lower is better.") +
          (comparison.agenda.baselines ? " Dashed lines (*) are our reimplementations." : ""),
      latency_charts(comparison));
  html +=
      section_html("Over time",
                   "Triangles mark the shim's decisions: point at one for its reason. The table "
                   "leaves out any shaded warm-up.",
                   timeline_charts(comparison));
  html += decisions_html(comparison.shimmed().repeats.at(0));
  html += section_html("Latency against throughput, by piece size",
                       "Each dot is one more shimmed run, with PERF_SHIM_CHUNK fixed. The level "
                       "lines are the runs in the table.",
                       piece_charts(comparison));
  return html + "</html>\n";
}

}  // namespace perf_shim::cli
