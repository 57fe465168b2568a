#include "bench.hpp"

#include <map>

#include "cases.hpp"
#include "tool/ab/model_flags.hpp"
#include "tool/runner/ticket.hpp"

namespace perf_shim::ab {

Bench Bench::on(const std::string& flags) const {
  Bench other = *this;
  other.plan.profile = cli::profile_from_flags(flags);
  return other;
}

Outcome Bench::run(Treatment treatment, const Scenario& scenario) const {
  Plan treated = plan;
  treated.treatment = treatment;
  return ab::run(scenario, treated).tenants;
}

Outcome Bench::shimmed(std::vector<Tenant> tenants, std::int64_t duration_ns) const {
  return run(Treatment::shim, {.modelled_duration_ns = duration_ns, .tenants = std::move(tenants)});
}

Figures Bench::alone(Tenant tenant) const {
  tenant.start = 0;
  tenant.stop = 1;
  tenant.gap_ns = std::min<std::int64_t>(tenant.gap_ns, 1_us);
  // A p99 needs thousands of samples, so each is taken once.
  static std::map<std::string, Figures> known;
  const nlohmann::json key{tenant,
                           cli::changed_model_flags(plan.profile),
                           plan.profile.link_gbps,
                           plan.profile.is_bond,
                           plan.profile.network_ns,
                           plan.seed};
  const auto [entry, is_new] = known.try_emplace(key.dump());
  if (is_new) {
    const std::int64_t duration_ns = tenant.message_bytes > 16_KiB ? 5_ms : 20_ms;
    entry->second =
        run(Treatment::none,
            {.modelled_duration_ns = duration_ns, .warm_up = 0.1, .tenants = {tenant}})[0];
  }
  return entry->second;
}

double Bench::part_of_link(std::span<const Figures> tenants) const {
  double gbps = 0;
  for (const Figures& tenant : tenants) gbps += tenant.gbps;
  return gbps / alone(bulk("bulk", plan.profile.links())).gbps;
}

Protection Bench::protection(const Outcome& outcome, const Tenant& probe) const {
  const double idle_us = alone(probe).p99_us;
  return {outcome.back().p99_us / idle_us, outcome.back().p99_us - idle_us,
          part_of_link(std::span(outcome).first(outcome.size() - 1))};
}

}  // namespace perf_shim::ab
