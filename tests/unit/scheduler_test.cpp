#include "link.hpp"
#include "support/catch.hpp"

using namespace perf_shim;

namespace {

struct Fabric {
  double bytes_per_ns;
  std::int64_t round_trip_ns;
  std::int64_t round_ns;
};

// 20 Mbit/s, and 25, 100 and 400 Gb/s.
Fabric each_fabric() {
  return GENERATE(Fabric{0.0025, 200_us, 2_s}, Fabric{3.125, 2_us, 20_ms},
                  Fabric{12.5, 2_us, 20_ms}, Fabric{50, 2_us, 20_ms});
}

struct Protecting {
  Protecting() {
    Presence self{.tenant_class = TenantClass::bulk};
    self.load[Direction::outbound] = {.bulk = true};
    scheduler.steer(decide(Direction::outbound, self, {}, {.always_protect = true}).directive);
  }

  RateCap cap;
  Scheduler scheduler{Direction::outbound, 0, cap};
};

}  // namespace

TEST_CASE("alone, a tenant fills the link and commits it for at most the horizon") {
  const Fabric fabric = each_fabric();
  FifoLink link(fabric.bytes_per_ns);
  link.add_tenant(fabric.round_trip_ns);
  link.run(1, fabric.round_ns);
  link.run(1, 50 * fabric.round_ns);
  CHECK(link.utilisation() > 0.99);
  CHECK(link.longest_queue_ns > 1_ms);  // or it would run dry between two sweeps
  // On the slowest link, the least window is already more than that.
  CHECK(link.longest_queue_ns <
        1.5 * std::max<double>(commit_horizon_ns, light_window_bytes / fabric.bytes_per_ns));
}

TEST_CASE("protection keeps the queue short and the link busy, with no constant for the link") {
  const Fabric fabric = each_fabric();
  FifoLink link(fabric.bytes_per_ns);
  link.add_tenant(fabric.round_trip_ns);
  link.run(2, fabric.round_ns);
  link.protects = true;
  link.run(5, fabric.round_ns);
  const double floor_ns = 5 * min_piece_bytes / fabric.bytes_per_ns;
  CHECK(link.utilisation() > 0.95);
  // After a drain, a whole window is posted at once.
  CHECK(link.longest_queue_ns <
        std::max<double>(2.0 * static_cast<double>(fabric.round_trip_ns), floor_ns));
}

TEST_CASE("a latecomer gets its share, whatever its distance and weight") {
  const Fabric fabric = each_fabric();
  const auto [distance, weight] = GENERATE(table<int, double>({{1, 1}, {3, 1}, {1, 3}}));
  FifoLink link(fabric.bytes_per_ns);
  link.add_tenant(fabric.round_trip_ns);
  link.run(2, fabric.round_ns);
  link.add_tenant(distance * fabric.round_trip_ns, weight);
  link.run(8, fabric.round_ns);
  CAPTURE(fabric.bytes_per_ns, distance, weight);
  CHECK(link.utilisation() > 0.95);
  CHECK(link.tenants[1].bytes_per_ns / fabric.bytes_per_ns ==
        Approx(weight / (1 + weight)).margin(0.05));
}

TEST_CASE("a tenant stops backing off from a queue that is not its own") {
  FifoLink link(12.5);
  link.protects = true;
  link.add_tenant(2_us);
  link.run(3, 10_ms);
  CHECK_FALSE(link.tenants[0].report.sees_foreign_queue);
  link.foreign_queue_ns = 10_us;
  link.run(5, 10_ms);
  CHECK(link.tenants[0].report.sees_foreign_queue);
  CHECK(link.utilisation() > 0.9);
}

// As where both ends send, and our ACKs wait behind the peer's data.
TEST_CASE("a tenant keeps its rate through a foreign delay that comes and goes") {
  constexpr int spells = 10;
  FifoLink link(0.0025);
  link.protects = true;
  link.add_tenant(200_us);
  link.run(10, 200_ms);
  double utilisation = 0;
  for (int spell = 0; spell < spells; ++spell) {
    link.foreign_queue_ns = 5_ms;
    link.run(1, 300_ms);
    utilisation += link.utilisation() / spells;
    link.foreign_queue_ns = 0;
    link.run(3, 300_ms);
    CHECK(link.longest_queue_ns <= 5 * min_piece_bytes / 0.0025);
  }
  CHECK(utilisation > 0.85);
}

TEST_CASE("slow and stuck flows leave the link to a healthy one, however many they are") {
  FifoLink link(12.5);
  link.protects = GENERATE(false, true);
  const auto [count, peer_ns_per_piece] =
      GENERATE(table<int, std::int64_t>({{1, 1_ms}, {8, 5_ms}, {1, 100_s}, {2000, 100_s}}));
  CAPTURE(link.protects, count, peer_ns_per_piece);
  FifoLink::Tenant& tenant = link.add_tenant(2_us);
  link.run(2, 10_ms);
  for (int index = 0; index < count; ++index) link.add_stream(tenant, 2_us, peer_ns_per_piece);
  link.run(4, 20_ms);
  CHECK(tenant.streams.front().bytes_per_ns > 0.85 * 12.5);
  CHECK((tenant.streams.back().bytes_per_ns > 0) == (peer_ns_per_piece < 1_s));
}

// A late host's turns are long, and this consumer is about as slow as the host.
TEST_CASE("a slow consumer does not keep the port for a whole turn") {
  FifoLink link(12.5);
  link.protects = true;
  FifoLink::Tenant& tenant = link.add_tenant(2_us);
  tenant.away_ns = 200_us;
  tenant.has_gaps = GENERATE(false, true);
  link.run(3, 20_ms);
  link.add_stream(tenant, 2_us, 300_us);
  link.run(8, 5_ms);
  link.run(1, 20_ms);
  CHECK(tenant.streams.front().bytes_per_ns > 0.85 * 12.5);
  CHECK(tenant.streams.back().bytes_per_ns > 0);
}

TEST_CASE("many flows that are alone on a link come to about one horizon together") {
  FifoLink link(12.5);
  FifoLink::Tenant& tenant = link.add_tenant(2_us);
  for (int index = 1; index < 32; ++index) link.add_stream(tenant, 2_us);
  link.run(10, 200_ms);
  CHECK(link.utilisation() > 0.99);
  CHECK(link.longest_queue_ns < 3 * commit_horizon_ns);
}

TEST_CASE("a drain is short even if the port has been nearly idle") {
  Presence self{.tenant_class = TenantClass::bulk};
  self.load[Direction::outbound] = {.bulk = true, .bytes_per_ns = 1e-5, .base_delay_ns = 2_us};
  Window window;
  Baseline baseline;
  window.steer(decide(Direction::outbound, self, {}, {.always_protect = true}).directive);
  std::int64_t now_ns = 1_s;
  while (now_ns < 2_s && !window.limits(now_ns).draining) now_ns += 1_us;
  REQUIRE(now_ns < 2_s);

  const std::int64_t start_ns = now_ns;
  for (; window.limits(now_ns).draining; now_ns += 2_us) {
    window.observe({now_ns, now_ns + 2_us, 256, 256}, baseline);
  }
  CHECK(now_ns - start_ns < 100_us);
}

TEST_CASE_METHOD(Protecting,
                 "a light flow that found no room gets the next, and waits for no turn") {
  std::array<Flow, 4> flows;
  for (Flow& flow : flows) {
    scheduler.add(flow, 0);
    scheduler.update(flow, {.in_flight_bytes = &flow == flows.data() ? 1_MiB : 0, .has_work = true},
                     1_s);
  }
  REQUIRE(scheduler.next_ahead(flows.back(), 1_s).flow == nullptr);
  REQUIRE(scheduler.next(1_s).flow == nullptr);

  scheduler.update(flows.front(), {.completed_bytes = 1_MiB, .has_work = true}, 2_s);
  CHECK(scheduler.next(2_s).flow == &flows.back());
  CHECK(scheduler.next(2_s).flow == &flows.front());
}

TEST_CASE_METHOD(Protecting,
                 "a light flow does not wait for its bulk to come back within the window") {
  Flow bulk;
  Flow light;
  for (Flow* flow : {&bulk, &light}) scheduler.add(*flow, 0);
  scheduler.update(bulk, {.has_work = true}, 1_s);
  scheduler.served(scheduler.next(1_s), {.bytes = 8_MiB});
  scheduler.update(bulk, {.in_flight_bytes = 8_MiB, .has_work = true}, 1_s);
  scheduler.update(light, {.has_work = true}, 1_s);
  CHECK(scheduler.next_ahead(light, 1_s).flow == &light);
}
