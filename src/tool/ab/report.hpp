// A comparison in words, as a table and as JSON. The text is not yet escaped.
#pragma once

#include "comparison.hpp"
#include "table.hpp"

namespace perf_shim::cli {

// Neighbours in the scenario that share one row.
struct TenantGroup {
  std::string name;
  std::size_t first = 0;
  std::size_t count = 1;
};

std::vector<TenantGroup> tenant_groups(const ab::Scenario& scenario);

// Whether the figures are modelled, or from which device.
std::string provenance(const Comparison& comparison);
std::string describe_traffic(const ab::Tenant& tenant);
Table comparison_table(const Comparison& comparison);
std::vector<std::string> footnotes(const Comparison& comparison);

void print_comparison(std::ostream& out, const Comparison& comparison);
nlohmann::ordered_json comparison_json(const Comparison& comparison);

}  // namespace perf_shim::cli
