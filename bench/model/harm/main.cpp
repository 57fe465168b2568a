// Runs random scenarios on the model without and with the shim, and looks for harm (trial.hpp).
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <limits>

#include "draw.hpp"
#include "tool/ab/scenario_file.hpp"
#include "tool/runner/ticket.hpp"
#include "trial.hpp"

namespace perf_shim::ab {
namespace {

constexpr double wanted_percent_unharmed = 98;
constexpr double wanted_worst_times = 1.5;
constexpr double near_idle = 2;

struct Search {
  std::uint64_t first_seed = 1;
  std::uint64_t count = 1;
  std::string backend = "auto";
  std::string cache;
  bool shows_all = false;
  bool is_control = false;
  bool has_hosts = false;
};

std::string text_of(const Finding& finding) {
  return fmt::format("{} {:.2f}x ({} {:.4g}, without {:.4g}{})", finding.who, finding.times,
                     finding.figure, finding.with, finding.without,
                     finding.fair > 0 ? fmt::format(", fair {:.4g}", finding.fair) : "");
}

std::string part_text(std::size_t some, std::size_t all) {
  if (all == 0) return "there are none";
  return fmt::format("{} of {}, {:.1f}%", some, all,
                     100 * static_cast<double>(some) / static_cast<double>(all));
}

class Tally {
 public:
  explicit Tally(Search search) : search_(std::move(search)) {}

  void try_seed(std::uint64_t seed) {
    const Drawn drawn = draw_scenario(seed, search_.has_hosts);
    const Scenario scenario = cli::parse_scenario(drawn.file, "drawn");
    Plan plan{.backend = search_.backend, .profile = drawn.profile, .seed = seed};
    const Unshimmed unshimmed = recall_or_run(drawn, scenario, plan);
    if (search_.is_control) {
      plan.seed = ~seed;
    } else {
      plan.treatment = Treatment::shim;
    }
    try {
      add(seed, try_scenario(scenario, unshimmed, plan));
    } catch (const std::exception& error) {
      fmt::print("  seed {}: FAILED: {}\n", seed, error.what());
      note_harm(seed, std::numeric_limits<double>::infinity());
    }
    std::fflush(stdout);
  }

  // Returns whether the targets are met.
  [[nodiscard]] bool report() const {
    const std::size_t unharmed = search_.count - harmed_;
    const bool is_rare = 100 * static_cast<double>(unharmed) >=
                         wanted_percent_unharmed * static_cast<double>(search_.count);
    const bool is_mild = worst_times_ <= wanted_worst_times;
    fmt::print("Scenarios without harm: {} (target: {}%){}\n", part_text(unharmed, search_.count),
               wanted_percent_unharmed, is_rare ? "" : "  MISSED");
    if (harmed_ > 0) {
      fmt::print("The worst harm: {:.2f}x, at seed {} (target: {}x){}\n", worst_times_, worst_seed_,
                 wanted_worst_times, is_mild ? "" : "  MISSED");
      fmt::print("  to replay it: modelled-harm {} --scenario{}\n", worst_seed_,
                 search_.has_hosts ? " --hosts" : "");
    }
    fmt::print("Within {}x of idle with the shim:\n", near_idle);
    report_victims("all latency tenants", [](const Victim&) { return true; });
    report_victims("victims (those beyond it without the shim)",
                   [](const Victim& victim) { return victim.without > near_idle; });
    report_victims("victims whose neighbours all have the shim", [](const Victim& victim) {
      return victim.without > near_idle && !victim.has_unshimmed_neighbour;
    });
    return is_rare && is_mild;
  }

 private:
  [[nodiscard]] Unshimmed recall_or_run(const Drawn& drawn, const Scenario& scenario,
                                        const Plan& plan) const {
    if (search_.cache.empty()) return run_unshimmed(scenario, plan);
    const std::string path = fmt::format("{}/{}.json", search_.cache, plan.seed);
    auto kept = nlohmann::json::parse(std::ifstream(path), nullptr, /*allow_exceptions=*/false);
    if (kept.is_object() && kept["file"] == drawn.file)
      return {kept["alone"].get<std::vector<Figures>>(),
              kept["together"].get<std::vector<Figures>>()};
    Unshimmed fresh = run_unshimmed(scenario, plan);
    std::filesystem::create_directories(search_.cache);
    std::ofstream(path) << nlohmann::json{
        {"file", drawn.file}, {"alone", fresh.alone}, {"together", fresh.together}};
    return fresh;
  }

  void add(std::uint64_t seed, const Verdict& verdict) {
    victims_.insert(victims_.end(), verdict.victims.begin(), verdict.victims.end());
    std::string line;
    double times = 0;
    for (const Finding& finding : verdict.findings) {
      if (finding.is_harm) times = std::max(times, finding.times);
      if (finding.is_harm || search_.shows_all)
        line += (line.empty() ? "" : "; ") + text_of(finding);
    }
    if (search_.shows_all) {
      for (const Victim& victim : verdict.victims)
        line += fmt::format("; {:.2f}x idle, without {:.2f}x", victim.with, victim.without);
    }
    if (times > 0) note_harm(seed, times);
    if (!line.empty()) fmt::print("  seed {}: {}{}\n", seed, times > 0 ? "HARM: " : "", line);
  }

  void note_harm(std::uint64_t seed, double times) {
    ++harmed_;
    if (times <= worst_times_) return;
    worst_times_ = times;
    worst_seed_ = seed;
  }

  void report_victims(std::string_view name, bool (*counts)(const Victim&)) const {
    std::size_t all = 0;
    std::size_t near = 0;
    for (const Victim& victim : victims_) {
      if (!counts(victim)) continue;
      ++all;
      if (victim.with <= near_idle) ++near;
    }
    fmt::print("  {}: {}\n", name, part_text(near, all));
  }

  const Search search_;
  std::size_t harmed_ = 0;
  double worst_times_ = 1;
  std::uint64_t worst_seed_ = 0;
  std::vector<Victim> victims_;
};

}  // namespace
}  // namespace perf_shim::ab

int main(int argc, char** argv) try {
  using namespace perf_shim::ab;
  Search search;
  bool prints_scenario = false;
  CLI::App app("Looks for harm in random modelled scenarios. Exits with 1 if a target is missed.");
  app.add_option("FIRST_SEED", search.first_seed)->required()->check(CLI::NonNegativeNumber);
  app.add_option("COUNT", search.count)->check(CLI::PositiveNumber);
  app.add_option("--backend", search.backend)->check(CLI::IsMember({"auto", "software", "mlx5"}));
  app.add_option("--cache", search.cache,
                 "Keep the runs without the shim here. Empty it when the model changes")
      ->type_name("DIR");
  app.add_flag("--hosts", search.has_hosts,
               "Put the tenants on several hosts, with a fabric target");
  app.add_flag("--all", search.shows_all, "Print every figure, not only harm");
  app.add_flag("--scenario", prints_scenario, "Only print the scenario file and its ab flags");
  app.add_flag("--control", search.is_control,
               "In place of the shim, only change the jitter: what is then found is noise");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  const std::uint64_t end_seed = search.first_seed + search.count;
  if (prints_scenario) {
    for (std::uint64_t seed = search.first_seed; seed < end_seed; ++seed)
      std::cout << draw_scenario(seed, search.has_hosts).file;
    return 0;
  }
  fmt::print("Modelled: the search for harm, seeds {} to {}\n", search.first_seed, end_seed - 1);
  Tally tally(search);
  for (std::uint64_t seed = search.first_seed; seed < end_seed; ++seed) tally.try_seed(seed);
  return tally.report() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
