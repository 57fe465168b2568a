#include "perf_shim/schedule/cruise.hpp"

#include <algorithm>
#include <vector>

#include "perf_shim/schedule/policy.hpp"
#include "support/catch.hpp"

using namespace perf_shim;

namespace {

constexpr double link_bytes_per_ns = 12;

Cruise started(const Contest& contest, double found_bytes_per_ns) {
  Cruise cruise;
  cruise.steer(contest);
  for (int round = 0; round < 1000 && cruise.pace_bytes_per_ns() == 0; ++round) {
    cruise.observe({found_bytes_per_ns}, 0);
  }
  return cruise;
}

// Bulk tenants as rates on one link, over many cruises and heartbeats.
struct Fluid {
  static constexpr std::int64_t round_ns = 100_us;

  struct Sender {
    bool sleeps = false;
    std::int64_t start_ns = 0;
    double most_bytes_per_ns = 1000;
    Cruise cruise;
    double rate = 0;

    double sent_bytes = 0;  // since the last heartbeat
  };

  void run(std::int64_t duration_ns) {
    for (const std::int64_t end_ns = now_ns + duration_ns; now_ns < end_ns; now_ns += round_ns) {
      divide();
      for (Sender& sender : senders) {
        sender.sent_bytes += sender.rate * round_ns;
        if (sender.sleeps && now_ns >= sender.start_ns)
          sender.cruise.observe({sender.rate}, now_ns);
      }
      if (now_ns % 200_ms == 1_ms) publish();
    }
  }

  // What the cruises leave goes to the windows, of which a sleeper's gets five times as much.
  void divide() {
    double paced = 0;
    for (const Sender& sender : senders) paced += sender.cruise.pace_bytes_per_ns();
    double rest = std::max(bytes_per_ns - paced, 0.0);
    double claims = 0;
    for (const Sender& sender : senders) claims += claim_of(sender);
    for (auto index = senders.size(); index-- > 0;) {
      Sender& sender = senders[index];
      sender.rate =
          sender.cruise.pace_bytes_per_ns() * std::min(1.0, bytes_per_ns / (paced + 1e-9));
      const double claim = claim_of(sender);
      if (claim == 0) continue;
      const double floor = bytes_per_ns / 4 * static_cast<double>(sender.sleeps);
      sender.rate = std::min(std::max(rest * claim / claims, floor), sender.most_bytes_per_ns);
      rest -= sender.rate;
      claims -= claim;
    }
  }

  [[nodiscard]] double claim_of(const Sender& sender) const {
    if (now_ns < sender.start_ns || sender.cruise.pace_bytes_per_ns() > 0) return 0;
    return sender.sleeps ? 5 : 1;
  }

  void publish() {
    std::vector<Presence> all;
    const auto elapsed_ns =
        static_cast<double>(now_ns + round_ns - std::exchange(published_ns, now_ns + round_ns));
    for (Sender& sender : senders) {
      const double rate = std::exchange(sender.sent_bytes, 0) / elapsed_ns;
      const bool is_sending = now_ns >= sender.start_ns;
      all.emplace_back(Presence{all.size(), 1, TenantClass::bulk}).load[Direction::outbound] = {
          is_sending, is_sending, rate};
    }
    for (std::size_t index = 0; index < senders.size(); ++index) {
      std::swap(all[0], all[index]);
      senders[index].cruise.steer(
          decide(Direction::outbound, all[0], std::span(all).subspan(1), {.always_protect = true})
              .directive.contest);
    }
  }

  [[nodiscard]] double part_of(std::size_t index) const {
    return senders[index].rate / bytes_per_ns;
  }

  std::vector<Sender> senders;
  double bytes_per_ns = link_bytes_per_ns;
  std::int64_t now_ns = 0;
  std::int64_t published_ns = 0;
};

}  // namespace

TEST_CASE("a cruise settles just under the link's rate, even if its gaps are mistimed") {
  const double speed_up = GENERATE(0.96, 1.0, 1.5);
  Cruise cruise = started({}, link_bytes_per_ns);
  for (int round = 0; round < 1000; ++round) {
    cruise.observe({std::min(speed_up * cruise.pace_bytes_per_ns(), link_bytes_per_ns)}, 0);
  }
  CHECK(speed_up * cruise.pace_bytes_per_ns() / link_bytes_per_ns == Approx(0.95).margin(0.01));
}

TEST_CASE("a cruise keeps to its part, though its window takes more") {
  Fluid link{.senders = {{.sleeps = true}, {}}};
  link.run(GENERATE(100_ms, 3_s));
  CHECK(link.part_of(0) == Approx(0.5).margin(0.04));
}

TEST_CASE("a cruise takes what a slow rival leaves") {
  Fluid link{.senders = {{.sleeps = true}, {.most_bytes_per_ns = 1}}};
  link.run(3_s);
  CHECK(link.part_of(0) + link.part_of(1) > 0.88);
}

TEST_CASE("cruises follow the link's capacity, and leave it some slack") {
  Fluid link{.senders = {{.sleeps = true}, {.sleeps = true, .start_ns = 130_ms}}};
  for (const double bytes_per_ns : {4, 12, 6}) {
    link.bytes_per_ns = bytes_per_ns;
    link.run(3_s);
    CAPTURE(bytes_per_ns);
    for (const std::size_t index : {0UL, 1UL})
      CHECK(link.part_of(index) == Approx(0.47).margin(0.02));
  }
}

TEST_CASE("a cruise ends when its rate is no longer the right one") {
  Cruise cruise = started({.part = 0.5, .own_bytes_per_ns = 6, .rivals_bytes_per_ns = 6}, 6);
  cruise.steer({.part = 0.5, .own_bytes_per_ns = 5.7, .rivals_bytes_per_ns = 1});
  REQUIRE(cruise.pace_bytes_per_ns() > 0);
  SECTION("the rivals have had enough") { cruise.steer({}); }
  SECTION("the link carries more than it thought") { cruise.steer({0.5, 5.7, 12}); }
  SECTION("its gaps do not hold it back") {
    for (int round = 0; round < 80; ++round) cruise.observe({11}, 0);
  }
  SECTION("it is old") { cruise.observe({5.7}, 1_s); }
  SECTION("it cannot keep the pace") {
    for (int round = 0; round < 20; ++round) cruise.observe({3}, 0);
  }
  CHECK(cruise.pace_bytes_per_ns() == 0);
}

TEST_CASE("the search between two good cruises is short") {
  Cruise cruise = started({}, link_bytes_per_ns);
  cruise.observe({cruise.pace_bytes_per_ns()}, 1_s);
  int rounds = 0;
  for (; cruise.pace_bytes_per_ns() == 0 && rounds < 1000; ++rounds) {
    cruise.observe({.bytes_per_ns = link_bytes_per_ns, .window_is_growing = true}, 1_s);
  }
  CHECK((rounds > 0 && rounds < 40));
  CHECK(cruise.pace_bytes_per_ns() == Approx(0.95 * link_bytes_per_ns));
}
