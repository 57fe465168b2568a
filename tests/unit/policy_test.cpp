#include "perf_shim/schedule/policy.hpp"

#include "perf_shim/queue/meter.hpp"
#include "perf_shim/schedule/rate_cap.hpp"
#include "perf_shim/schedule/review_budget.hpp"
#include "perf_shim/schedule/window.hpp"
#include "support/catch.hpp"

using namespace perf_shim;

namespace {

Presence bulk(std::uint64_t tenant, double weight = 1, Direction direction = Direction::outbound) {
  Presence presence{.tenant_id = tenant, .weight = weight, .tenant_class = TenantClass::bulk};
  presence.load[direction] = {
      .bulk = true, .hungry = true, .bytes_per_ns = 4, .base_delay_ns = 2_us};
  return presence;
}

constexpr Presence latency{.tenant_id = 9, .tenant_class = TenantClass::latency};

Directive directive_for(const Presence& self, const std::vector<Presence>& neighbours,
                        const Circumstances& circumstances = {}) {
  return decide(Direction::outbound, self, neighbours, circumstances).directive;
}

}  // namespace

TEST_CASE("the regime follows who else uses the port") {
  CHECK(directive_for(bulk(1), {}).regime == Regime::open);
  CHECK(directive_for(bulk(1), {bulk(1)}).regime == Regime::open);
  CHECK(directive_for(bulk(1), {bulk(2, 1, Direction::inbound)}).regime == Regime::open);
  CHECK(directive_for(bulk(1), {bulk(2)}).regime == Regime::share);
  CHECK(directive_for(bulk(1), {bulk(2), latency}).regime == Regime::protect);
  CHECK(directive_for(latency, {bulk(2), latency}).regime == Regime::light);
  CHECK(directive_for(bulk(1), {}, {.always_protect = true}).regime == Regime::protect);
  CHECK(directive_for(latency, {latency}, {.declared_sensitive = true}).regime == Regime::open);
}

TEST_CASE("a tenant is slowed for its own sake only if it asks") {
  Presence receiver{.tenant_id = 1, .tenant_class = TenantClass::latency, .has_not_asked = true};
  CHECK(directive_for(bulk(1), {receiver}).regime == Regime::open);
  CHECK(directive_for(bulk(1), {receiver, bulk(2)}).regime == Regime::share);
  CHECK(directive_for(bulk(2), {receiver}).regime == Regime::protect);
  receiver.has_not_asked = false;
  CHECK(directive_for(bulk(1), {receiver}).regime == Regime::protect);
}

TEST_CASE("READs are not slowed for a neighbour that only sends, unless it asks") {
  const bool has_not_asked = GENERATE(false, true);
  const bool never_reads = GENERATE(false, true);
  std::array neighbours{latency};
  neighbours[0].has_not_asked = has_not_asked;
  neighbours[0].never_reads = never_reads;
  CHECK(
      decide(Direction::inbound, bulk(1, 1, Direction::inbound), neighbours, {}).directive.regime ==
      (has_not_asked && never_reads ? Regime::open : Regime::protect));
  CHECK(directive_for(bulk(1), {neighbours[0]}).regime == Regime::protect);
}

TEST_CASE("a job that scheduling slows is left alone, unless a target or its mode says otherwise") {
  Presence strict = latency;
  strict.latency_target_ns = 2_us;
  CHECK(directive_for(bulk(1), {latency}, {.scheduling_is_slow = true}).regime == Regime::open);
  CHECK(directive_for(bulk(1), {strict}, {.scheduling_is_slow = true}).regime == Regime::protect);
  CHECK(directive_for(bulk(1), {}, {.always_protect = true, .scheduling_is_slow = true}).regime ==
        Regime::protect);
}

TEST_CASE("each link of a bond has one link's speed, and its part of the port's traffic") {
  const Directive plain = directive_for(bulk(1), {bulk(2)});
  const Directive bonded = directive_for(bulk(1), {bulk(2)}, {.link = {.count = 2}});
  CHECK(bonded.share == plain.share);
  CHECK(bonded.rates.reported == plain.rates.reported);
  CHECK(bonded.rates.all == Approx(plain.rates.all / 2));
  CHECK(bonded.rates.claimed == Approx(plain.rates.claimed / 2));
}

TEST_CASE("shares go by tenant and weight, not by process") {
  CHECK(directive_for(bulk(1), {bulk(2, 3)}).share == 0.25);
  CHECK(directive_for(bulk(1), {bulk(2), bulk(2), bulk(2)}).share == 0.5);
  CHECK(directive_for(bulk(1), {bulk(1), bulk(2)}).share == 0.25);
  CHECK(directive_for(bulk(1), {latency}).share == 1);
}

TEST_CASE("a victim that never pauses is left no more than a rival would be") {
  const auto part_left_for = [](double victims_bytes_per_ns, double own_weight) {
    Presence victim = latency;
    victim.load[Direction::outbound].bytes_per_ns = victims_bytes_per_ns;
    const LinkRates rates = directive_for(bulk(1, own_weight), {victim}).rates;
    return rates.unpaced / rates.reported;
  };
  CHECK(part_left_for(9, 1) == Approx(0.5));
  CHECK(part_left_for(9, 3) == Approx(0.25));
  CHECK(part_left_for(1.2, 1) == Approx(0.1).margin(0.01));
}

TEST_CASE("no neighbour can take a tenant's last piece") {
  Presence greedy = bulk(2, 1000);
  greedy.load[Direction::outbound].base_delay_ns = 1;
  Window window;
  window.steer(directive_for(bulk(1, 0.001), {greedy, latency}));
  CHECK(window.window_bytes() >= min_piece_bytes);
  CHECK(window.piece_bytes() >= min_piece_bytes);
}

TEST_CASE("a fixed piece size wins, and short messages may use more QPs") {
  const Directive directive =
      directive_for(bulk(1), {latency}, {.fixed_piece_bytes = 16_KiB, .mean_request_bytes = 1_KiB});
  CHECK(directive.piece_bytes == 16_KiB);
  CHECK(directive.running_limit == 4);
  CHECK(directive_for(bulk(1), {latency}, {.mean_request_bytes = 1_MiB}).running_limit == 1);
}

TEST_CASE("small requests are scheduled only while they starve a bulk tenant") {
  std::vector neighbours{bulk(2)};
  const auto floods = [&](double bytes_per_ns, bool was_flooding) {
    return is_flooding(Direction::outbound, latency, neighbours, bytes_per_ns, was_flooding);
  };
  CHECK(floods(8, false));
  CHECK_FALSE(floods(4, false));
  CHECK(floods(4, true));
  CHECK_FALSE(floods(1, true));
  neighbours[0].load[Direction::outbound].hungry = false;
  CHECK_FALSE(floods(8, false));
}

TEST_CASE("what a sibling or a capped tenant cannot use goes to those who can") {
  Presence modest = bulk(1);
  modest.load[Direction::outbound] = {.bulk = true, .bytes_per_ns = 0.01};
  CHECK(directive_for(bulk(1), {modest, modest, bulk(2)}).share == 0.5);
  CHECK(directive_for(modest, {bulk(1), bulk(2)}).share == 0.25);
  Presence capped = bulk(2);
  capped.load[Direction::outbound] = {.bulk = true, .bytes_per_ns = 1, .capped = true};
  CHECK(directive_for(bulk(1), {capped}).share == Approx(0.8));
}

TEST_CASE("a cap is the tenant's, in every regime, and covers what is not scheduled") {
  const auto cap_of = [](const Presence& self, const std::vector<Presence>& neighbours,
                         Circumstances circumstances = {}) {
    circumstances.cap_bytes_per_ns = 8;
    return directive_for(self, neighbours, circumstances).cap_bytes_per_ns;
  };
  Presence modest = bulk(1);
  modest.load[Direction::outbound] = {.bytes_per_ns = 2};
  CHECK(cap_of(bulk(1), {}) == 8);
  CHECK(cap_of(latency, {}, {.declared_sensitive = true}) == 8);
  CHECK(cap_of(bulk(1), {bulk(1), bulk(2)}) == 4);
  CHECK(cap_of(bulk(1), {modest, bulk(1)}) == 3);
  CHECK(cap_of(bulk(1), {}, {.small_bytes_per_ns = 1, .unmanaged_bytes_per_ns = 2}) == 5);
  CHECK(cap_of(bulk(1), {}, {.unmanaged_bytes_per_ns = 100}) > 0);
  CHECK(directive_for(latency, {}, {.cap_bytes_per_ns = 8, .small_bytes_per_ns = 5}).charge_small);
}

TEST_CASE("a rate cap holds with late wake-ups and requests that cannot be cut") {
  const std::uint64_t request_bytes = GENERATE(2_KiB, 16_MiB);
  RateCap cap;
  cap.set(1);
  double sent_bytes = 0;
  for (std::int64_t now_ns = 100_s; now_ns < 102_s; now_ns += 7_ms) {
    for (; cap.balance_bytes(now_ns) >= 0; sent_bytes += static_cast<double>(request_bytes)) {
      cap.charge(request_bytes);
    }
  }
  CHECK(sent_bytes == Approx(2e9).epsilon(0.02));
}

TEST_CASE("the strictest latency target sets the queue, up to that without protection") {
  const auto queue_with = [](const std::vector<std::int64_t>& targets_ns) {
    std::vector neighbours{bulk(2)};
    for (const std::int64_t each : targets_ns) {
      neighbours.emplace_back(latency).latency_target_ns = each;
    }
    return directive_for(bulk(1), neighbours).queue.delay_ns;
  };
  CHECK(queue_with({5_us}) > 2 * queue_with({0}));
  CHECK(queue_with({5_us, 8_us}) == queue_with({5_us}));
  CHECK(queue_with({5_us, 0}) == queue_with({0}));
  CHECK(queue_with({1}) <= queue_with({0}));
  CHECK(queue_with({1}) >= queue_with({0}) / 4);
  CHECK(queue_with({1_s}) <= queue_with({}));
}

TEST_CASE("a bulk process's latency QPs are protected from itself and from others") {
  Presence server = bulk(1);
  server.qp_class = TenantClass::latency;
  CHECK(directive_for(server, {}).regime == Regime::protect);
  CHECK(directive_for(bulk(2), {server}).regime == Regime::protect);
}

TEST_CASE("the traffic of an unmanaged QP still has a class") {
  const auto class_of = [](int requests, std::uint64_t bytes) {
    Meter meter;
    for (int index = 0; index < requests; ++index)
      meter.count_request(Direction::outbound, bytes, 0);
    if (bytes >= small_request_bytes)
      meter.totals.large_bytes[Direction::outbound] = bytes * meter.totals.counters.requests;
    PerDirection<Traffic> traffic;
    Counters counters;
    meter.harvest(traffic, counters);
    CHECK_FALSE(meter.has_news());
    estimate_outstanding(traffic[Direction::outbound], 200_ms);
    Classifier classifier(std::nullopt);
    classifier.observe(traffic, 1_s);
    return classifier.tenant_class();
  };
  CHECK(class_of(1000, 16) == TenantClass::latency);
  CHECK(class_of(100, 4_KiB) == TenantClass::latency);
  CHECK(class_of(10'000, 4_KiB) == TenantClass::bulk);
  CHECK(class_of(1, 1_MiB) == TenantClass::bulk);
}

TEST_CASE("a crowded board that never rests is read about once a heartbeat") {
  ReviewBudget budget;
  int reviews = 0;
  for (std::int64_t now_ns = 0; now_ns < 100_s; ++reviews) {
    budget.spend(256, now_ns);
    now_ns += budget.is_spent() ? 200_ms : 500_us;
  }
  CHECK(reviews < 550);
}
