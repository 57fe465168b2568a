// The policy and the window, closed over a FIFO link on a clock of the test's own.
#include "perf_shim/schedule/window.hpp"

#include <map>

#include "perf_shim/schedule/policy.hpp"
#include "support/catch.hpp"

using namespace perf_shim;

namespace {

class Link {
 public:
  struct Tenant {
    std::int64_t round_trip_ns;
    double weight = 1;
    Window window;
    Baseline baseline;
    std::uint64_t in_flight_bytes = 0;
    std::uint64_t delivered_bytes = 0;
    double bytes_per_ns = 0;
  };

  explicit Link(double bytes_per_ns) : bytes_per_ns_(bytes_per_ns) {}

  // Steers once per round, as heartbeats would. The figures are those of the last round.
  void run(int rounds, std::int64_t round_ns) {
    for (; rounds > 0; --rounds) {
      steer();
      run_round(round_ns);
    }
  }

  [[nodiscard]] double utilisation() const {
    double total = 0;
    for (const Tenant& tenant : tenants) total += tenant.bytes_per_ns;
    return total / bytes_per_ns_;
  }

  std::vector<Tenant> tenants;
  bool protects = false;
  std::int64_t foreign_queue_ns = 0;
  double longest_queue_ns = 0;

 private:
  struct Piece {
    std::size_t tenant;
    std::uint64_t bytes;
    std::int64_t posted_ns;
    std::uint64_t delivered_before;
  };

  void steer() {
    std::vector<Presence> all;
    for (const Tenant& tenant : tenants) {
      Presence& presence = all.emplace_back(Presence{all.size(), tenant.weight, TenantClass::bulk});
      presence.load[Direction::outbound] = {true, true, tenant.bytes_per_ns,
                                            tenant.window.base_delay_ns()};
    }
    for (std::size_t index = 0; index < tenants.size(); ++index) {
      std::swap(all[0], all[index]);
      const Decision decision = decide(Direction::outbound, all[0], std::span(all).subspan(1),
                                       {.always_protect = protects});
      tenants[index].window.steer(decision.directive);
      post(index);
    }
  }

  void post(std::size_t index) {
    Tenant& tenant = tenants[index];
    const Limits limits = tenant.window.limits(now_ns_);
    while (tenant.in_flight_bytes < limits.window_bytes) {
      busy_until_ns_ = std::max(busy_until_ns_, static_cast<double>(now_ns_)) +
                       static_cast<double>(limits.piece_bytes) / bytes_per_ns_;
      const auto sent_ns = static_cast<std::int64_t>(busy_until_ns_);
      longest_queue_ns = std::max(longest_queue_ns, static_cast<double>(sent_ns - now_ns_));
      pieces_.emplace(sent_ns + tenant.round_trip_ns + foreign_queue_ns,
                      Piece{index, limits.piece_bytes, now_ns_, tenant.delivered_bytes});
      tenant.in_flight_bytes += limits.piece_bytes;
    }
    tenant.window.note_full();
  }

  void run_round(std::int64_t round_ns) {
    longest_queue_ns = 0;
    for (Tenant& tenant : tenants) tenant.bytes_per_ns = 0;
    const std::int64_t end_ns = now_ns_ + round_ns;
    while (pieces_.begin()->first < end_ns) {
      now_ns_ = pieces_.begin()->first;
      const Piece piece = pieces_.extract(pieces_.begin()).mapped();
      Tenant& tenant = tenants[piece.tenant];
      tenant.in_flight_bytes -= piece.bytes;
      tenant.delivered_bytes += piece.bytes;
      tenant.bytes_per_ns += static_cast<double>(piece.bytes) / static_cast<double>(round_ns);
      tenant.window.observe(
          {piece.posted_ns, now_ns_, tenant.delivered_bytes - piece.delivered_before, piece.bytes},
          tenant.baseline);
      post(piece.tenant);
    }
    now_ns_ = end_ns;
  }

  double bytes_per_ns_;
  std::int64_t now_ns_ = 1_s;
  double busy_until_ns_ = 0;
  std::multimap<std::int64_t, Piece> pieces_;  // by completion time
};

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

}  // namespace

TEST_CASE("alone, a tenant fills the link and commits it for about the horizon") {
  const Fabric fabric = each_fabric();
  Link link(fabric.bytes_per_ns);
  link.tenants.push_back({fabric.round_trip_ns});
  link.run(1, fabric.round_ns);
  link.run(1, 50 * fabric.round_ns);
  CHECK(link.utilisation() > 0.99);
  CHECK(link.longest_queue_ns > commit_horizon_ns / 2.0);
  // On the slowest link, the least window is already more than that.
  CHECK(link.longest_queue_ns <
        1.5 * std::max<double>(commit_horizon_ns, light_window_bytes / fabric.bytes_per_ns));
}

TEST_CASE("protection keeps the queue short and the link busy, with no constant for the link") {
  const Fabric fabric = each_fabric();
  Link link(fabric.bytes_per_ns);
  link.tenants.push_back({fabric.round_trip_ns});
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
  Link link(fabric.bytes_per_ns);
  link.tenants.push_back({fabric.round_trip_ns});
  link.run(2, fabric.round_ns);
  link.tenants.push_back({distance * fabric.round_trip_ns, weight});
  link.run(8, fabric.round_ns);
  CAPTURE(fabric.bytes_per_ns, distance, weight);
  CHECK(link.utilisation() > 0.95);
  CHECK(link.tenants[1].bytes_per_ns / fabric.bytes_per_ns ==
        Approx(weight / (1 + weight)).margin(0.05));
}

TEST_CASE("a tenant stops backing off from a queue that is not its own") {
  Link link(12.5);
  link.protects = true;
  link.tenants.push_back({2_us});
  link.run(3, 10_ms);
  CHECK_FALSE(link.tenants[0].window.sees_foreign_queue());
  link.foreign_queue_ns = 10_us;
  link.run(5, 10_ms);
  CHECK(link.tenants[0].window.sees_foreign_queue());
  CHECK(link.utilisation() > 0.9);
}

// The port's round trip is worked out from its recent rate, which says little after a quiet spell.
TEST_CASE("a drain is short even if the port has been nearly idle") {
  Presence self{.tenant_class = TenantClass::bulk};
  self.load[Direction::outbound] = {.bulk = true, .bytes_per_ns = 1e-5, .base_delay_ns = 2_us};
  Window window;
  Baseline baseline;
  window.steer(decide(Direction::outbound, self, {}, {.always_protect = true}).directive);
  std::int64_t now_ns = 1_s;
  while (!window.limits(now_ns).draining) now_ns += 1_ms;

  const std::int64_t start_ns = now_ns;
  for (; window.limits(now_ns).draining; now_ns += 2_us) {
    window.observe({now_ns, now_ns + 2_us, 256, 256}, baseline);
  }
  CHECK(now_ns - start_ns < 100_us);
}
