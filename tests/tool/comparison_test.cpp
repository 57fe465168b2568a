#include "tool/ab/comparison.hpp"

#include <sstream>

#include "../support/catch.hpp"
#include "tool/ab/page.hpp"
#include "tool/ab/report.hpp"
#include "tool/ab/scenario_file.hpp"

using namespace perf_shim;
using namespace perf_shim::cli;
using ab::Treatment;

namespace {

struct Fixture {
  Comparison run() {
    const auto runner = [this](const ab::Scenario& scenario, const ab::Plan& plan) {
      calls.emplace_back(scenario, plan);
      if (plan.treatment == failing) throw std::runtime_error("no such luck");
      ab::Result result{scenario.modelled_duration_ns};
      for (const ab::Tenant& tenant : scenario.tenants) {
        result.tenants.push_back(figures);
        result.tenants.back().tenant = tenant.name;
        result.tenants.back().p99_us *= static_cast<double>(plan.seed * plan.seed);
      }
      return result;
    };
    return compare(agenda, runner, progress);
  }

  Agenda agenda{load_scenario("bulk-vs-latency")};
  ab::Figures figures{.p99_us = 2, .gbps = 10};
  std::optional<Treatment> failing;
  std::vector<std::pair<ab::Scenario, ab::Plan>> calls;
  std::ostringstream progress;
};

std::string text_of(const Comparison& comparison) {
  std::ostringstream out;
  print_comparison(out, comparison);
  return out.str();
}

bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

}  // namespace

TEST_CASE_METHOD(Fixture, "tenants that send alike run alone once, for the whole run") {
  agenda = {.scenario = load_scenario("arrivals"), .baselines = false};
  const auto report = comparison_json(run());
  REQUIRE(calls.size() == 4);
  const auto& [scenario, plan] = calls[1];
  REQUIRE(scenario.tenants.size() == 1);
  CHECK(scenario.tenants[0].name == "latency");
  CHECK(scenario.tenants[0].start == 0);
  CHECK(scenario.tenants[0].stop == 1);
  CHECK(plan.treatment == Treatment::none);
  CHECK(report.at("runs").size() == 3);
  CHECK(report.at("runs").at("alone").at("visitor").at("gbps") == 10);
  CHECK(has(progress.str(), "[4/4] shimmed"));
}

TEST_CASE_METHOD(Fixture, "repeats are interleaved, and give a median and a spread") {
  agenda.repeats = GENERATE(3, 4);
  const Comparison comparison = run();
  constexpr std::size_t each_repeat = 7;
  for (std::size_t call = each_repeat; call < calls.size(); ++call) {
    CHECK(calls[call].second.treatment == calls[call - each_repeat].second.treatment);
  }
  const Spread spread = comparison.shimmed().spread(1, &ab::Figures::p99_us);
  CHECK(spread.median == (agenda.repeats == 3 ? 8 : 13));
  CHECK(spread.least == 2);
  CHECK(spread.most == 2 * agenda.repeats * agenda.repeats);
  CHECK(comparison_json(comparison)["runs"]["shimmed"]["latency"]["p99_us"] == spread.median);
}

TEST_CASE_METHOD(Fixture, "a tenant adds to the total only while it runs") {
  agenda.scenario = load_scenario("arrivals");
  CHECK(total_gbps(agenda.scenario, run().shared().repeats.at(0)) == Approx(10 + 3 + 1.5));
}

TEST_CASE_METHOD(Fixture, "only the paper's policy may fail, and only on a real device") {
  failing = Treatment::paper;
  CHECK_THROWS_WITH(run(), "paper (our reimplementation): no such luck");

  agenda.plan.device = ab::RealDevice{"rxe0"};
  agenda.repeats = 2;
  const Comparison comparison = run();
  const auto report = comparison_json(comparison);
  CHECK(report.at("modelled") == false);
  CHECK(!report.at("runs").contains("paper"));
  CHECK(report.at("runs").contains("justitia_strict"));
  CHECK(has(text_of(comparison), "skipped paper"));
  CHECK(has(text_of(comparison), "Measured on rxe0"));
  CHECK(has(progress.str(), "[13/13]"));

  failing = Treatment::shim;
  CHECK_THROWS_WITH(run(), "shimmed: no such luck");
}

TEST_CASE_METHOD(Fixture, "many like tenants share a row, but not in JSON") {
  agenda.scenario = load_scenario("many-tenants");
  const Comparison comparison = run();
  CHECK(has(text_of(comparison), "bulk1..bulk16"));
  CHECK(comparison_json(comparison)["runs"]["shared"].size() == 17);
}

TEST_CASE_METHOD(Fixture, "names and log text stay plain text") {
  const std::string markup = "<script>\"'&\x1b[2J";
  agenda.scenario.name = agenda.scenario.tenants[0].name = agenda.scenario.tenants[1].name = markup;
  agenda.piece_sweep = true;
  figures.events.push_back(
      {{"event", "class"}, {"class", markup}, {"reason", markup}, {"run_ms", 1}});
  figures.events.push_back({{"event", "summary"}, {"backend", markup}});
  const Comparison comparison = run();
  const std::string page = comparison_page(comparison);
  CHECK(has(page, "class &lt;script&gt;&quot;&#39;&amp;\\x1b[2J"));
  CHECK(!has(page, "<script"));
  CHECK(!has(page + text_of(comparison) + progress.str(), "\x1b"));
}

TEST_CASE_METHOD(Fixture, "a run in which nothing completed still gives a page") {
  agenda.piece_sweep = true;
  figures = {.latency_quantiles = {{0.5, 0}}, .timeline_gbps = {0, 0}, .timeline_worst_us = {0, 0}};
  const Comparison comparison = run();
  CHECK(calls.back().second.chunk_bytes == 256_KiB);
  const std::string output = comparison_page(comparison) + text_of(comparison);
  CHECK(!has(output, "nan "));
  CHECK(!has(output, "inf"));
}
