#include "perf_shim/schedule/policy.hpp"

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

TEST_CASE("shares go by tenant and weight, not by process") {
  CHECK(directive_for(bulk(1), {bulk(2, 3)}).share == 0.25);
  CHECK(directive_for(bulk(1), {bulk(2), bulk(2), bulk(2)}).share == 0.5);
  CHECK(directive_for(bulk(1), {bulk(1), bulk(2)}).share == 0.25);
  CHECK(directive_for(bulk(1), {latency}).share == 1);
}

TEST_CASE("no neighbour can take a tenant's last piece") {
  Presence greedy = bulk(2, 1000);
  greedy.load[Direction::outbound].base_delay_ns = 1;
  const Directive directive = directive_for(bulk(1, 0.001), {greedy, latency});
  CHECK(directive.min_window_bytes >= min_piece_bytes);
  CHECK(directive.piece_bytes >= min_piece_bytes);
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
