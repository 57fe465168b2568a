#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "perf_shim/log/decision_log.hpp"
#include "perf_shim/log/path.hpp"
#include "perf_shim/log/warning.hpp"
#include "perf_shim/runtime/account.hpp"
#include "perf_shim/runtime/delay_watch.hpp"
#include "perf_shim/runtime/journal.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"

using namespace perf_shim;

namespace {

struct LogFile {
  [[nodiscard]] std::vector<std::string> lines() const {
    std::ifstream file(scratch.path / ("log." + std::to_string(getpid())));
    std::vector<std::string> all;
    for (std::string line; std::getline(file, line);) all.push_back(line);
    return all;
  }

  ScratchDirectory scratch;
  std::string pattern = scratch.path / "log.%p";
};

}  // namespace

TEST_CASE_METHOD(LogFile, "a line is JSON with the common fields, whatever the tenant is called") {
  DecisionLog(pattern, "a\"b\n\x1b[31m{}\xff")
      .write("test", {{"reason", "why"}, {"count", 3U}, {"on", true}, {"rate", 0.5}});
  REQUIRE(lines().size() == 1);
  CHECK(printable(lines()[0]) == lines()[0]);
  auto line = nlohmann::json::parse(lines()[0]);
  CHECK_THAT(line["time"].get<std::string>(),
             Catch::Matchers::Matches(R"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z)"));
  line.erase("time");
  CHECK(line == nlohmann::json{{"version", 1},
                               {"host", host_name()},
                               {"pid", getpid()},
                               {"tenant", "a\"b\n\x1b[31m{}\uFFFD"},
                               {"event", "test"},
                               {"reason", "why"},
                               {"count", 3},
                               {"on", true},
                               {"rate", 0.5}});
}

TEST_CASE_METHOD(LogFile, "a flood of events is dropped and counted, but not the summary") {
  constexpr std::size_t events = 20'000;
  DecisionLog log(pattern, "tenant");
  for (std::size_t event = 0; event < events; ++event) log.write("noise", {});
  log.write_last("summary", {});
  log.close();
  CHECK(lines().size() < events / 10);
  CHECK(lines().size() + log.dropped_events() == events + 1);
  CHECK(nlohmann::json::parse(lines().back())["event"] == "summary");
}

TEST_CASE_METHOD(LogFile, "protection that yields is logged with its reason, at a readable pace") {
  DecisionLog log(pattern, "tenant");
  Journal journal(log, "mlx5_0", 1, {});
  std::int64_t now_ns = 1_s;
  const auto review_for = [&](std::int64_t duration_ns, Yield yield) {
    for (const std::int64_t end_ns = now_ns + duration_ns; now_ns < end_ns; now_ns += 1_ms) {
      journal.note_window(Direction::outbound, {.directive = {.regime = Regime::protect}},
                          {.delay_ns = 20_us, .yield = yield}, {256_KiB, 32_KiB}, {.bulk = true},
                          now_ns);
    }
  };
  review_for(5_s, Yield::none);
  review_for(5_s, Yield::host_is_away);
  review_for(5_s, Yield::rate_falls_short);
  review_for(1_ms, Yield::scheduling_is_slow);
  for (int swing = 0; swing < 100; ++swing) {
    review_for(1_ms, Yield::none);
    review_for(1_ms, Yield::host_is_away);
  }
  log.close();

  std::vector<std::string> reasons;
  for (const std::string& text : lines()) {
    const auto line = nlohmann::json::parse(text);
    if (line["event"] != "yielded") continue;
    CHECK(line["device"] == "mlx5_0");
    CHECK(line["direction"] == "outbound");
    CHECK(line["window_bytes"] == 256_KiB);
    CHECK(line["delay_us"] == 20);
    reasons.push_back(line["reason"]);
  }
  REQUIRE(reasons.size() == 3);
  CHECK_THAT(reasons[0], Catch::Matchers::StartsWith("the job comes back too late"));
  CHECK_THAT(reasons[1], Catch::Matchers::StartsWith("a shorter queue would cost"));
  CHECK_THAT(reasons[2], Catch::Matchers::StartsWith("scheduling itself would cost"));
}

TEST_CASE_METHOD(LogFile, "an observed regime is logged again once it has a rate") {
  DecisionLog log(pattern, "tenant");
  Journal journal(log, "mlx5_0", 1, {.mode = Mode::observe});
  for (std::int64_t now_ns = 1_s; now_ns < 9_s; now_ns += 100_ms) {
    journal.note_window(Direction::outbound, {.directive = {.regime = Regime::protect}}, {}, {},
                        {.bulk = true, .bytes_per_ns = now_ns > 1_s ? 5.0 : 0}, now_ns);
  }
  log.close();
  REQUIRE(lines().size() == 3);
  CHECK(nlohmann::json::parse(lines().back())["gbps"] == 40);
}

TEST_CASE_METHOD(LogFile, "a victim's delays are logged apart for each set of senders") {
  DecisionLog log(pattern, "victim");
  Journal journal(log, "mlx5_0", 1, {});
  DelayWatch watch(journal);
  std::int64_t now_ns = 1_s;
  const auto suffer = [&](std::int64_t delay_ns) {
    for (const std::int64_t end_ns = now_ns + 600_s; now_ns < end_ns; now_ns += 200_ms)
      watch.add({1, delay_ns, delay_ns, delay_ns}, now_ns);
  };
  const Record sibling{.presence = {.tenant_id = 1, .tenant_class = TenantClass::bulk}};
  const Record hog{.presence = {.tenant_id = 2, .tenant_class = TenantClass::bulk},
                   .mode = Mode::observe,
                   .tenant = "hog"};
  suffer(3_us);
  watch.note_neighbours(std::array{&sibling, &hog}, 1, now_ns);
  suffer(83_ms);
  CHECK(watch.recent(now_ns).mean_ns == 83_ms);
  CHECK(watch.recent(now_ns).least_ns == 3_us);
  CHECK(watch.recent(now_ns + 10_s).mean_ns == 0);
  watch.finish(now_ns);
  log.close();

  int samples = 0;
  CHECK(lines().size() < 60);
  for (const std::string& text : lines()) {
    const auto line = nlohmann::json::parse(text);
    const auto hog_alone = nlohmann::json::parse(R"([{"tenant":"hog","gbps":0,"applied":false}])");
    CHECK(line["mean_us"] == (line["senders"] == hog_alone ? 83'000 : 3));
    samples += line["samples"].get<int>();
  }
  CHECK(samples == 6000);
}

TEST_CASE("time counts as held back only with traffic under a share or at a cap") {
  Account account("1-1", {});
  std::int64_t now_ns = 0;
  const auto count = [&](const Directive& directive, std::uint64_t bytes, bool observed) {
    Port::Report report;
    report.traffic[Direction::outbound].large_bytes = bytes;
    return account.count(report, {{directive, {}}}, observed, now_ns += 200_ms);
  };
  CHECK(count({Regime::open}, 4_KiB, false).wire_bytes[Direction::outbound] == 4_KiB + 82);
  CHECK(count({Regime::open}, 1_MiB, false).held_back_ns == 0);
  CHECK(count({Regime::protect}, 0, false).is_zero());
  CHECK(count({Regime::protect}, 1_MiB, false).held_back_ns == 200_ms);
  CHECK(count({Regime::share}, 1_MiB, false).paced_bytes == 1_MiB);
  CHECK(count({Regime::share}, 1_MiB, true).paced_bytes == 0);
  CHECK(count({Regime::share}, 1_MiB, true).would_pace_bytes == 1_MiB);
  CHECK(count({.cap_bytes_per_ns = 0.001}, 1_MiB, true).would_hold_back_ns == 200_ms);
  CHECK(count({.cap_bytes_per_ns = 1}, 1_MiB, true).would_hold_back_ns == 0);
}

TEST_CASE("a name in a log's path stays within one component") {
  CHECK(expanded("%h/%t.%p %%p %x%", {"7", "node", "job"}) == "node/job.7 %p %x%");
  CHECK(own_placeholders("slurm:47").tenant == "slurm:47");
  CHECK(own_placeholders("../a b/%p\n").tenant == "_._a_b__p_");
  CHECK(own_placeholders(std::string(1000, 'x')).tenant.size() == 100);
}

TEST_CASE("control characters are escaped, and other text is not") {
  CHECK(printable("a\n\x1b[1m\xc2\x9b\xc3\xa9") == "a\\x0a\\x1b[1m\\x9b\xc3\xa9");
}
