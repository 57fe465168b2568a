// Prints the modelled figures beside their targets.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "cases.hpp"

namespace perf_shim::ab {
namespace {

struct Group {
  std::string name;
  Cases cases;
};

std::string list_of(const std::vector<Group>& groups) {
  std::string text = "Groups and their cases:";
  for (const Group& group : groups) {
    text += "\n  " + group.name + ':';
    for (const Case& each : group.cases) text += ' ' + each.name;
  }
  return text;
}

// Throws on a name that is not known.
Cases cases_named(const std::vector<std::string>& names, const std::vector<Group>& groups) {
  Cases chosen;
  for (const std::string& name : names) {
    const std::size_t before = chosen.size();
    for (const Group& group : groups) {
      std::ranges::copy_if(group.cases, std::back_inserter(chosen), [&](const Case& each) {
        return name == "all" || name == group.name || name == each.name;
      });
    }
    if (chosen.size() == before)
      throw std::runtime_error("no case " + name + ". " + list_of(groups));
  }
  return chosen;
}

// Returns how many rows missed a target.
int report(const Case& each, Plan plan, std::uint32_t seeds) {
  fmt::print("{}\n", each.name);
  Table table;
  for (; seeds > 0; --seeds, ++plan.seed) {
    table.begin_seed(plan.seed);
    try {
      Bench bench{table, plan};
      each.run(bench);
    } catch (const std::exception& error) {
      fmt::print("  FAILED on seed {}: {}\n", plan.seed, error.what());
      return 1 + table.print();
    }
  }
  return table.print();
}

}  // namespace
}  // namespace perf_shim::ab

int main(int argc, char** argv) try {
  using namespace perf_shim::ab;
  const std::vector<Group> groups{{"model", calibration_cases()},
                                  {"protection", protection_cases()},
                                  {"shares", share_cases()},
                                  {"scenarios", scenario_cases()},
                                  {"fabric", fabric_cases()}};
  std::vector<std::string> names{"all"};
  std::uint32_t first_seed = 1;
  std::uint32_t seeds = 1;
  Plan plan;
  CLI::App app("Prints modelled figures beside their [targets]. Exits with 1 if one is missed.");
  app.footer(list_of(groups));
  app.add_option("NAME", names, "Cases or groups (all)");
  app.add_option("--seeds", seeds, "How many; figures are then ranges (1)")
      ->check(CLI::Range(1, 1000));
  app.add_option("--first-seed", first_seed, "(1)");
  app.add_option("--backend", plan.backend)->check(CLI::IsMember({"auto", "software", "mlx5"}));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  const Cases chosen = cases_named(names, groups);
  plan.seed = first_seed;
  fmt::print("Modelled, back end {}, seeds {} to {}\n", plan.backend, plan.seed,
             plan.seed + seeds - 1);
  int missed = 0;
  for (const Case& each : chosen) missed += report(each, plan, seeds);
  fmt::print("Rows that missed a target: {}\n", missed);
  return missed > 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
