#include "perf_shim/schedule/policy.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <vector>

namespace perf_shim {
namespace {

// A victim waits for the queue and for a piece: together under half of its round trip.
constexpr QueueTarget latency_target{
    .delay_ns = 0.12 * near_round_trip_ns, .min_bytes = 256, .piece_ns = 0.3 * near_round_trip_ns};
// A stream of small messages has many outstanding, and does not mind a short wait.
constexpr QueueTarget rate_target{
    .delay_ns = near_round_trip_ns, .min_bytes = 2_KiB, .piece_ns = near_round_trip_ns};
// With nobody to protect, a longer queue makes shares less sensitive to errors in the baseline.
constexpr QueueTarget share_target{
    .delay_ns = 3 * near_round_trip_ns, .min_bytes = 16_KiB, .piece_ns = near_round_trip_ns};

// Of a declared latency target. The rest is left for the queue's swings.
constexpr double target_part_for_queue = 0.3;
constexpr double target_part_for_piece = 0.4;

// A rival is left room to grow by this much until it publishes its rate again.
constexpr double room_to_grow = 1.07;

struct Census {
  struct Tenant {
    double weight = 0;
    double bytes_per_ns = 0;
    std::uint32_t processes = 0;
    bool capped = false;
    bool hungry = false;
  };

  void count(const Presence& process, const Load& load) {
    bytes_per_ns += load.bytes_per_ns;
    if (!load.bulk) return;
    Tenant& tenant = bulk_tenants[process.tenant_id];
    tenant.weight = std::max(tenant.weight, process.weight);
    tenant.bytes_per_ns += load.bytes_per_ns;
    tenant.capped |= load.capped;
    tenant.hungry |= load.hungry;
    ++tenant.processes;
    if (load.base_delay_ns > 0 && (base_delay_ns == 0 || load.base_delay_ns < base_delay_ns)) {
      base_delay_ns = load.base_delay_ns;
    }
  }

  struct Shares {
    double nominal;  // the tenant's, by weight alone
    double actual;   // with its part of what capped tenants cannot use
  };

  [[nodiscard]] Shares shares_of(const Tenant& own) const {
    double total_weight = 0;
    for (const auto& [id, tenant] : bulk_tenants) total_weight += tenant.weight;
    double rest = 1;
    double rest_weight = 0;
    for (const auto& [id, tenant] : bulk_tenants) {
      const bool leaves_some = tenant.capped && &tenant != &own &&
                               tenant.bytes_per_ns < bytes_per_ns * tenant.weight / total_weight;
      if (leaves_some) {
        rest -= tenant.bytes_per_ns / bytes_per_ns;
      } else {
        rest_weight += tenant.weight;
      }
    }
    return {.nominal = own.weight / total_weight, .actual = rest * own.weight / rest_weight};
  }

  // A tenant that pauses meets a rival for about the part of the time that the rival's rate takes.
  // One that never does gets what is left once the modest have all they want.
  [[nodiscard]] double likely_share_of(const Tenant& own, double port_bytes_per_ns) const {
    double present_weight = 0;
    double rest_weight = 0;
    std::multimap<double, double> weights_by_want;  // the want is for each unit of weight
    for (const auto& [id, tenant] : bulk_tenants) {
      const bool wants_all = tenant.hungry || &tenant == &own;
      const double part = wants_all ? 1 : std::min(tenant.bytes_per_ns / port_bytes_per_ns, 1.0);
      present_weight += tenant.weight * part;
      rest_weight += tenant.weight;
      if (!wants_all)
        weights_by_want.emplace((tenant.capped ? 1 : room_to_grow) * part / tenant.weight,
                                tenant.weight);
    }
    if (!own.hungry) return own.weight / present_weight;
    double rest = 1;
    for (const auto& [want, weight] : weights_by_want) {
      if (want >= rest / rest_weight) break;
      rest -= want * weight;
      rest_weight -= weight;
    }
    return rest * own.weight / rest_weight;
  }

  std::map<std::uint64_t, Tenant> bulk_tenants;
  double bytes_per_ns = 0;
  std::int64_t base_delay_ns = 0;
};

// What one process asks of the bulk of `self`, if anything.
std::optional<QueueTarget> wish_of(const Presence& process, const Presence& self,
                                   Direction direction) {
  const TenantClass kind =
      is_sensitive(process.tenant_class) ? process.tenant_class : process.qp_class;
  // Unless it asks, a tenant is not slowed for its own sake, nor READs for a job that only sends.
  const bool needs_no_help = process.tenant_id == self.tenant_id ||
                             (direction == Direction::inbound && process.never_reads);
  if (!is_sensitive(kind) || (needs_no_help && process.has_not_asked)) return std::nullopt;
  QueueTarget wish = kind == TenantClass::latency ? latency_target : rate_target;
  if (process.latency_target_ns == 0) return wish;
  const auto target_ns = static_cast<double>(process.latency_target_ns);
  wish.delay_ns = std::clamp(target_part_for_queue * target_ns, latency_target.delay_ns / 2,
                             share_target.delay_ns);
  wish.piece_ns = std::clamp(target_part_for_piece * target_ns, latency_target.piece_ns / 2,
                             share_target.piece_ns);
  return wish;
}

QueueTarget stricter(const QueueTarget& first, const QueueTarget& second) {
  return {std::min(first.delay_ns, second.delay_ns), std::min(first.min_bytes, second.min_bytes),
          std::min(first.piece_ns, second.piece_ns)};
}

// Divides a tenant's `total` rate evenly among a process and its siblings, except that what a
// modest sibling leaves goes to the rest. Returns the part of it that is the process's.
double part_among(std::vector<Load> siblings, double total_bytes_per_ns) {
  std::ranges::sort(siblings, {}, &Load::bytes_per_ns);
  auto claimants = static_cast<double>(siblings.size() + 1);
  double rest = 1;
  for (const Load& sibling : siblings) {
    if (sibling.hungry || sibling.capped || total_bytes_per_ns <= 0) continue;
    const double used = sibling.bytes_per_ns / total_bytes_per_ns;
    if (used >= 0.9 * rest / claimants) break;
    rest -= used;
    --claimants;
  }
  return rest / claimants;
}

std::vector<Load> sibling_loads(Direction direction, const Presence& self,
                                std::span<const Presence> neighbours) {
  std::vector<Load> loads;
  for (const Presence& neighbour : neighbours) {
    if (neighbour.tenant_id == self.tenant_id) loads.push_back(neighbour.load[direction]);
  }
  return loads;
}

// Of its tenant's share.
double part_of_share(const Load& own, std::vector<Load> siblings) {
  std::erase_if(siblings, [](const Load& sibling) { return !sibling.bulk; });
  double total_bytes_per_ns = own.bytes_per_ns;
  for (const Load& sibling : siblings) total_bytes_per_ns += sibling.bytes_per_ns;
  // Unless the process is held back, that rate says nothing of what the tenant is allowed.
  if (!own.hungry) total_bytes_per_ns = 0;
  // In steps, so that the share does not move with every change of rate.
  return 4 / std::round(4 / part_among(std::move(siblings), total_bytes_per_ns));
}

// What is not scheduled comes off the cap. Small requests are scheduled once they take half of it.
void apply_cap(Directive& directive, std::vector<Load> siblings,
               const Circumstances& circumstances) {
  const double cap = circumstances.cap_bytes_per_ns;
  const double allowance = cap * part_among(std::move(siblings), cap);
  directive.charge_small |= circumstances.small_bytes_per_ns >
                            allowance * (circumstances.was_charging_small ? 0.25 : 0.5);
  const double unscheduled = circumstances.unmanaged_bytes_per_ns +
                             (directive.charge_small ? 0 : circumstances.small_bytes_per_ns);
  directive.cap_bytes_per_ns = std::max(allowance - unscheduled, allowance / 16);
}

// A NIC serves one packet per QP in turn, so several QPs of short packets equal one of full ones.
std::uint32_t running_limit_for(std::uint64_t mean_request_bytes) {
  constexpr std::uint64_t most = 8;
  if (mean_request_bytes == 0) return 1;
  return static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(full_packet_bytes / mean_request_bytes, 1, most));
}

LinkRates rates_of(Direction direction, const Presence& self, std::span<const Presence> neighbours,
                   const Circumstances& circumstances) {
  const Link& link = circumstances.link;
  const std::uint64_t request_bytes = circumstances.mean_request_bytes;
  const auto packet_bytes = static_cast<double>(request_bytes >= small_request_bytes
                                                    ? std::min(request_bytes, link.mtu_bytes)
                                                    : link.mtu_bytes);
  LinkRates rates{.reported =
                      link.bytes_per_ns * packet_bytes / (packet_bytes + packet_overhead_bytes)};
  for (const Presence& neighbour : neighbours) {
    const Load& load = neighbour.load[direction];
    const double rate = load.bytes_per_ns / link.count;
    rates.neighbours += rate;
    // A victim that sends without pause is left no more than a rival would be.
    const double most_rate = rates.reported * neighbour.weight / (neighbour.weight + self.weight);
    if (!load.bulk) rates.unpaced += std::min(room_to_grow * rate, most_rate);
    if (load.bulk && (load.hungry || load.capped))
      rates.claimed += load.hungry ? room_to_grow * rate : rate;
  }
  rates.all = rates.neighbours + self.load[direction].bytes_per_ns / link.count;
  return rates;
}

// They apply before a process has a class too, since its first bursts may meet others'.
FabricTerms fabric_terms_of(Direction direction, const Presence& self, bool is_bulk,
                            std::span<const Load> siblings, const Circumstances& circumstances) {
  FabricTerms terms = circumstances.fabric;
  terms.is_applied &=
      !circumstances.declared_sensitive && (is_bulk || self.tenant_class == TenantClass::idle);
  terms.weight =
      self.weight / static_cast<double>(1 + std::ranges::count(siblings, true, &Load::bulk));
  terms.link_bytes_per_ns = rates_of(direction, self, {}, circumstances).reported;
  return terms;
}

}  // namespace

Decision decide(Direction direction, const Presence& self, std::span<const Presence> neighbours,
                const Circumstances& circumstances) {
  Decision decision;
  Load own_load = self.load[direction];
  own_load.bulk |= circumstances.always_protect;
  Census census;
  census.count(self, own_load);
  for (const Presence& neighbour : neighbours) census.count(neighbour, neighbour.load[direction]);

  QueueTarget target = circumstances.always_protect ? latency_target : share_target;
  std::int64_t declared_ns = 0;
  const auto heed = [&](const Presence& process) {
    const std::optional<QueueTarget> wish = wish_of(process, self, direction);
    if (!wish) return;
    target = stricter(target, *wish);
    ++decision.protected_processes;
    if (process.latency_target_ns > 0 &&
        (declared_ns == 0 || process.latency_target_ns < declared_ns))
      declared_ns = process.latency_target_ns;
  };
  std::ranges::for_each(neighbours, heed);
  if (self.tenant_class == TenantClass::bulk) heed(self);

  decision.bulk_tenants = static_cast<std::uint32_t>(census.bulk_tenants.size());
  decision.port_bytes_per_ns = census.bytes_per_ns;

  const std::vector<Load> siblings = sibling_loads(direction, self, neighbours);
  Directive& directive = decision.directive;
  const auto pace_as = [&](Regime regime) {
    const Census::Tenant& tenant = census.bulk_tenants.at(self.tenant_id);
    const Census::Shares shares = census.shares_of(tenant);
    decision.even_share = shares.nominal / tenant.processes;
    const Link& link = circumstances.link;
    const double port_bytes_per_ns =
        link.count * (circumstances.shown_bytes_per_ns > 0 ? circumstances.shown_bytes_per_ns
                                                           : link.bytes_per_ns);
    const double part = part_of_share(own_load, siblings);
    directive = {.regime = regime,
                 .share = part * shares.actual,
                 .likely_share = part * std::max(shares.actual,
                                                 census.likely_share_of(tenant, port_bytes_per_ns)),
                 .queue = target,
                 .latency_target_ns = declared_ns,
                 .rates = rates_of(direction, self, neighbours, circumstances),
                 .base_delay_ns = census.base_delay_ns};
  };
  if (circumstances.declared_sensitive) {
    directive.regime = Regime::open;
    decision.reason = "the declared class is never paced";
  } else if (!own_load.bulk) {
    decision.reason = "no bulk traffic";
  } else if (circumstances.scheduling_is_slow && !circumstances.always_protect &&
             declared_ns == 0) {
    directive.regime = Regime::open;
    decision.reason = "scheduling would cost the job more than a tenth of its share";
  } else if (circumstances.always_protect || decision.protected_processes > 0) {
    pace_as(Regime::protect);
    decision.reason = circumstances.always_protect
                          ? "PERF_SHIM_MODE is always"
                          : "a latency or message-rate process uses the port";
  } else if (decision.bulk_tenants > 1) {
    pace_as(Regime::share);
    decision.reason = "another bulk tenant uses the port";
  } else {
    directive.regime = Regime::open;
    decision.reason = "no other tenant competes for the port";
  }
  directive.running_limit = running_limit_for(circumstances.mean_request_bytes);
  directive.charge_small = circumstances.flooding && is_paced(directive.regime);
  directive.piece_bytes = circumstances.fixed_piece_bytes;
  directive.mean_request_bytes = circumstances.mean_request_bytes;
  if (circumstances.fabric.target_ns > 0)
    directive.fabric = fabric_terms_of(direction, self, own_load.bulk, siblings, circumstances);
  if (circumstances.cap_bytes_per_ns > 0) apply_cap(directive, siblings, circumstances);
  return decision;
}

bool is_flooding(Direction direction, const Presence& self, std::span<const Presence> neighbours,
                 double small_bytes_per_ns, bool was_flooding) {
  std::map<std::uint64_t, double> starved_rates;  // per unit of weight, by tenant
  for (const Presence& neighbour : neighbours) {
    const Load& load = neighbour.load[direction];
    if (neighbour.tenant_id != self.tenant_id && load.bulk && load.hungry) {
      starved_rates[neighbour.tenant_id] += load.bytes_per_ns / neighbour.weight;
    }
  }
  double best_rate = 0;
  for (const auto& [id, rate] : starved_rates) best_rate = std::max(best_rate, rate);
  // Once scheduled, a flooder gets about what the others get: the two thresholds lie around that.
  const double threshold = was_flooding ? 0.5 : 1.25;
  return best_rate > 0 && small_bytes_per_ns / self.weight > threshold * best_rate;
}

}  // namespace perf_shim
