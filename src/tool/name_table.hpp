// For flags whose values come from a table of pairs of a name and a value.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace perf_shim::cli {

auto value_named(const auto& table, std::string_view name) {
  return std::ranges::find(table, name, [](const auto& entry) { return entry.first; })->second;
}

CLI::Validator is_name_in(const auto& table) {
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const auto& [name, value] : table) names.emplace_back(name);
  return CLI::IsMember(names);
}

}  // namespace perf_shim::cli
