// Runs on one modelled host, for one seed of a case.
#pragma once

#include <span>

#include "table.hpp"
#include "tool/runner/run.hpp"

namespace perf_shim::ab {

using Outcome = std::vector<Figures>;  // in the tenants' order

// A latency tenant beside bulk.
struct Protection {
  double p99_ratio;  // to the idle p99
  double added_us;   // to it
  double bulk_part;  // of the link

  [[nodiscard]] Reading p99() const { return times("p99", p99_ratio); }
  [[nodiscard]] Reading rate() const { return percent("bulk", bulk_part); }
  [[nodiscard]] std::vector<Reading> against(double most_ratio, double least_percent) const {
    return {p99().at_most(most_ratio), rate().at_least(least_percent)};
  }
};

struct Bench {
  Table& table;
  Plan plan;

  // The same on the host that these flags of `perf-shim ab` describe.
  [[nodiscard]] Bench on(const std::string& flags) const;

  [[nodiscard]] Outcome run(Treatment treatment, const Scenario& scenario) const;
  [[nodiscard]] Outcome shimmed(std::vector<Tenant> tenants,
                                std::int64_t duration_ns = 20_ms) const;
  // Without the shim, and without the tenant's pauses.
  [[nodiscard]] Figures alone(Tenant tenant) const;

  // Of what bulk gets alone.
  [[nodiscard]] double part_of_link(std::span<const Figures> tenants) const;
  // `probe` is the last tenant of the outcome.
  [[nodiscard]] Protection protection(const Outcome& outcome, const Tenant& probe) const;
};

}  // namespace perf_shim::ab
