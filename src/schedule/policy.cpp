#include "perf_shim/schedule/policy.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <optional>
#include <vector>

namespace perf_shim {
namespace {

// The queue that all bulk tenants together keep on a port.
struct QueueTarget {
  double round_trips;        // its delay, in idle round trips
  double min_bytes;          // for links so slow that a round trip holds less than a packet
  double piece_round_trips;  // the time to send a piece, likewise
};
constexpr QueueTarget latency_target{
    .round_trips = 0.35, .min_bytes = 256, .piece_round_trips = 0.3};
// A stream of small messages has many outstanding, and does not mind a short wait.
constexpr QueueTarget rate_target{.round_trips = 1, .min_bytes = 2_KiB, .piece_round_trips = 1};
// With nobody to protect, a longer queue makes shares less sensitive to errors in the baseline.
constexpr QueueTarget share_target{.round_trips = 4, .min_bytes = 16_KiB, .piece_round_trips = 2};

// Of a declared latency target. The rest is left for the queue's swings.
constexpr double target_part_for_queue = 0.5;
constexpr double target_part_for_piece = 0.2;

constexpr double max_trim = 1.25;
constexpr double min_port_window_bytes = 4 * min_piece_bytes;
constexpr double max_piece_bytes = 64_KiB;

struct Census {
  struct Tenant {
    double weight = 0;
    double bytes_per_ns = 0;
    std::uint32_t processes = 0;
    bool hungry = false;
    bool capped = false;
  };

  void count(const Presence& process, const Load& load) {
    bytes_per_ns += load.bytes_per_ns;
    if (!load.bulk) return;
    Tenant& tenant = bulk_tenants[process.tenant_id];
    tenant.weight = std::max(tenant.weight, process.weight);
    tenant.bytes_per_ns += load.bytes_per_ns;
    tenant.hungry |= load.hungry;
    tenant.capped |= load.capped;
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

  // The tenants that would send more, and `own`, as one.
  [[nodiscard]] Tenant hungry_with(const Tenant& own) const {
    Tenant hungry;
    for (const auto& [id, tenant] : bulk_tenants) {
      if (!tenant.hungry && &tenant != &own) continue;
      hungry.weight += tenant.weight;
      hungry.bytes_per_ns += tenant.bytes_per_ns;
    }
    return hungry;
  }

  // For a process that sends `load`, and is due `part_of_tenant` of what its tenant is.
  [[nodiscard]] Contest contest_for(const Load& load, const Tenant& own,
                                    double part_of_tenant) const {
    const Tenant hungry = hungry_with(own);
    const double part = part_of_tenant * own.weight / hungry.weight;
    if (part >= 1) return {};
    return {.part = part,
            .own_bytes_per_ns = load.bytes_per_ns,
            .rivals_bytes_per_ns = hungry.bytes_per_ns - load.bytes_per_ns};
  }

  std::map<std::uint64_t, Tenant> bulk_tenants;
  double bytes_per_ns = 0;
  std::int64_t base_delay_ns = 0;
};

// What one process asks of the bulk on its port, if anything. A declared target can only lengthen
// the queue, and no further than it would be with nobody to protect.
std::optional<QueueTarget> wish_of(const Presence& process, std::int64_t base_delay_ns) {
  const TenantClass kind =
      is_sensitive(process.tenant_class) ? process.tenant_class : process.qp_class;
  if (!is_sensitive(kind)) return std::nullopt;
  QueueTarget wish = kind == TenantClass::latency ? latency_target : rate_target;
  if (base_delay_ns == 0) return wish;
  const double round_trips =
      static_cast<double>(process.latency_target_ns) / static_cast<double>(base_delay_ns);
  wish.round_trips =
      std::clamp(target_part_for_queue * round_trips, wish.round_trips, share_target.round_trips);
  wish.piece_round_trips = std::clamp(target_part_for_piece * round_trips, wish.piece_round_trips,
                                      share_target.piece_round_trips);
  return wish;
}

QueueTarget stricter(const QueueTarget& first, const QueueTarget& second) {
  return {std::min(first.round_trips, second.round_trips),
          std::min(first.min_bytes, second.min_bytes),
          std::min(first.piece_round_trips, second.piece_round_trips)};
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
  constexpr std::uint64_t full_packet_bytes = 4_KiB;
  constexpr std::uint64_t most = 8;
  if (mean_request_bytes == 0) return 1;
  return static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(full_packet_bytes / mean_request_bytes, 1, most));
}

// Every tenant derives the port's queue from the same published figures and keeps its own share of
// those bytes in it. All bytes wait equally long there, so rates follow shares at any distance.
Directive pace(Regime regime, const QueueTarget& target, const Census& census, double share) {
  const auto base_ns = static_cast<double>(census.base_delay_ns);
  // Each tenant overshoots its window by part of a piece, so many must aim lower.
  const auto tenants = static_cast<double>(census.bulk_tenants.size());
  const double round_trips =
      target.round_trips / (regime == Regime::protect ? std::pow(tenants, 0.25) : 1);
  const double delay_ns = std::min<double>(round_trips * base_ns, commit_horizon_ns);
  const double queue_bytes = std::max(delay_ns * census.bytes_per_ns, target.min_bytes);
  const double piece_bytes = std::clamp<double>(
      target.piece_round_trips * base_ns * census.bytes_per_ns * std::sqrt(share), min_piece_bytes,
      max_piece_bytes);
  const double queue_ns = census.bytes_per_ns > 0
                              ? std::max(queue_bytes, min_port_window_bytes) / census.bytes_per_ns
                              : 0;
  return {
      .regime = regime,
      .piece_bytes = std::bit_floor(static_cast<std::uint64_t>(piece_bytes)),
      .share = share,
      .queue_bytes = static_cast<std::uint64_t>(queue_bytes * share),
      .min_window_bytes =
          std::max(static_cast<std::uint64_t>(min_port_window_bytes * share), min_piece_bytes),
      .port_bytes_per_ns = census.bytes_per_ns,
      .round_trip_ns = static_cast<std::int64_t>(std::min<double>(base_ns + queue_ns, 1_s)),
  };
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

  // Requests and replies cross the port both ways, so protection has no direction.
  QueueTarget target = circumstances.always_protect ? latency_target : share_target;
  const auto heed = [&](const Presence& process) {
    const std::optional<QueueTarget> wish = wish_of(process, census.base_delay_ns);
    if (wish) target = stricter(target, *wish);
    decision.protected_processes += wish ? 1 : 0;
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
    const double part_of_tenant = part_of_share(own_load, siblings);
    directive = pace(regime, target, census, shares.actual * part_of_tenant);
    directive.contest = census.contest_for(own_load, tenant, part_of_tenant);
    directive.queue_bytes =
        static_cast<std::uint64_t>(static_cast<double>(directive.queue_bytes) * circumstances.trim);
  };
  if (circumstances.declared_sensitive) {
    directive.regime = Regime::open;
    decision.reason = "the declared class is never paced";
  } else if (!own_load.bulk) {
    decision.reason = "no bulk traffic";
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
  // A cruise keeps no standing queue, so its pieces may take that room too.
  directive.cruise_piece_bytes = 2 * directive.piece_bytes;
  if (circumstances.fixed_piece_bytes > 0)
    directive.piece_bytes = directive.cruise_piece_bytes = circumstances.fixed_piece_bytes;
  if (circumstances.cap_bytes_per_ns > 0) apply_cap(directive, siblings, circumstances);
  return decision;
}

double next_trim(Direction direction, const Presence& self, std::span<const Presence> neighbours,
                 double trim) {
  const Load& load = self.load[direction];
  if (!load.bulk || !load.hungry || load.bytes_per_ns <= 0) return 1;
  Census census;
  census.count(self, load);
  for (const Presence& neighbour : neighbours) census.count(neighbour, neighbour.load[direction]);
  const Census::Tenant& own = census.bulk_tenants.at(self.tenant_id);
  const Census::Tenant hungry = census.hungry_with(own);
  const double shortfall = (hungry.bytes_per_ns / hungry.weight) / (own.bytes_per_ns / own.weight);
  // It fades, so that the tenants' trims cannot drift off together.
  const auto bounded = [](double factor) { return std::clamp(factor, 1 / max_trim, max_trim); };
  return bounded(std::pow(trim, 0.9) * std::sqrt(bounded(shortfall)));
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
