#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "perf_shim/log/decision_log.hpp"
#include "perf_shim/log/warning.hpp"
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

TEST_CASE("control characters are escaped, and other text is not") {
  CHECK(printable("a\n\x1b[1m\xc2\x9b\xc3\xa9") == "a\\x0a\\x1b[1m\\x9b\xc3\xa9");
}
