// Each file in scenarios/ is a case. `perf-shim ab` can run it too, for its wishes are comments:
//
//   # flags: --profile 400
//   # wish: job gbps >= 0.9 shared    with the shim, against that run; the tenant "all" is their
//   sum
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "cases.hpp"
#include "perf_shim/config/values.hpp"
#include "tool/ab/scenario_file.hpp"

namespace perf_shim::ab {
namespace {

// What follows `key` on each line that begins with it.
std::vector<std::string> notes_in(const std::string& path, std::string_view key) {
  std::vector<std::string> notes;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) notes.push_back(line.substr(key.size()));
  }
  return notes;
}

class Wishes {
 public:
  Wishes(const Bench& bench, const std::string& path)
      : bench_(bench),
        scenario_(cli::load_scenario(path)),
        shimmed_(bench.run(Treatment::shim, scenario_)) {}

  void check(const std::string& wish) {
    static const std::map<std::string, double Figures::*> figures{
        {"p50_us", &Figures::p50_us},
        {"p99_us", &Figures::p99_us},
        {"p999_us", &Figures::p999_us},
        {"gbps", &Figures::gbps},
        {"transfer_mean_us", &Figures::transfer_mean_us},
        {"transfer_p50_us", &Figures::transfer_p50_us},
        {"transfer_p99_us", &Figures::transfer_p99_us}};
    const std::vector<std::string> words = split_words(wish);
    const bool is_clear = words.size() == 5 && figures.contains(words[1]) &&
                          (words[2] == "<=" || words[2] == ">=") &&
                          (words[4] == "alone" || words[4] == "shared");
    const std::optional<double> bound = is_clear ? parse_number(words[3]) : std::nullopt;
    if (!bound) throw std::runtime_error("cannot read the wish" + wish);

    const auto figure = figures.at(words[1]);
    double with = 0;
    double without = 0;
    for (std::size_t index = 0; index < scenario_.tenants.size(); ++index) {
      const Tenant& tenant = scenario_.tenants[index];
      if (words[0] != "all" && words[0] != tenant.name) continue;
      with += shimmed_[index].*figure;
      without += (words[4] == "alone" ? bench_.alone(tenant) : shared()[index]).*figure;
    }
    const Reading ratio = times("against " + words[4], with / without);
    bench_.table.row(words[0] + ' ' + words[1],
                     {{"shimmed", with, "", 2},
                      words[2] == "<=" ? ratio.at_most(*bound) : ratio.at_least(*bound)},
                     with > 0 ? "" : "there is no such figure");
  }

 private:
  const Outcome& shared() {
    if (shared_.empty()) shared_ = bench_.run(Treatment::none, scenario_);
    return shared_;
  }

  const Bench bench_;
  const Scenario scenario_;
  const Outcome shimmed_;
  Outcome shared_;
};

void check_wishes(const Bench& bench, const std::string& path) {
  const std::vector<std::string> flags = notes_in(path, "# flags:");
  const std::vector<std::string> wishes = notes_in(path, "# wish:");
  if (wishes.empty()) throw std::runtime_error(path + " has no wish");
  Wishes runs(bench.on(flags.empty() ? "" : flags[0]), path);
  for (const std::string& wish : wishes) runs.check(wish);
}

}  // namespace

Cases scenario_cases() {
  const std::filesystem::directory_iterator files(PERF_SHIM_SCENARIOS);
  Cases cases;
  for (const auto& path : std::set<std::filesystem::path>(begin(files), end(files))) {
    if (path.extension() == ".ini")
      cases.push_back({path.stem(), [path](Bench& bench) { check_wishes(bench, path); }});
  }
  return cases;
}

}  // namespace perf_shim::ab
