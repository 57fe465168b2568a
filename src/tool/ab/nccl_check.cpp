#include "nccl_check.hpp"

#include <fmt/core.h>

#include "format.hpp"

namespace perf_shim::cli {
namespace {

constexpr double least_part_of_delay_removed = 0.5;
constexpr double harmless_p99_ratio = 1.5;  // on a link where there was little delay to remove
constexpr double least_part_of_rate_kept = 0.9;

}  // namespace

void judge_nccl(Comparison& comparison, const std::optional<nccl::Obstacle>& plugin) {
  const std::vector<ab::Tenant>& tenants = comparison.agenda.scenario.tenants;
  const auto index_of = [&](std::string_view name) {
    return static_cast<std::size_t>(std::ranges::find(tenants, name, &ab::Tenant::name) -
                                    tenants.begin());
  };
  const std::size_t sender = index_of("sender");
  const std::size_t victim = index_of("latency");
  const auto p99_us = [&](const Arm& arm) {
    return arm.spread(victim, &ab::Figures::p99_us).median;
  };
  const auto gbps = [&](const Arm& arm) { return arm.spread(sender, &ab::Figures::gbps).median; };

  std::vector<std::string> failures;
  const double alone_us = p99_us(comparison.alone());
  const double shared_us = p99_us(comparison.shared());
  const double shimmed_us = p99_us(comparison.shimmed());
  const double limit_us = std::max(shared_us - least_part_of_delay_removed * (shared_us - alone_us),
                                   harmless_p99_ratio * alone_us);
  if (shimmed_us <= 0) {
    failures.emplace_back("the latency tenant completed nothing; give more --seconds");
  } else if (shimmed_us > limit_us) {
    failures.push_back(
        fmt::format("the latency tenant's p99 is {} us with the shim, but must be at most {}",
                    format_figure(shimmed_us), format_figure(limit_us)));
  }
  const double least_gbps = least_part_of_rate_kept * gbps(comparison.shared());
  if (const double shimmed_gbps = gbps(comparison.shimmed()); shimmed_gbps <= 0) {
    failures.emplace_back("the sender completed nothing; give more --seconds");
  } else if (shimmed_gbps < least_gbps) {
    failures.push_back(
        fmt::format("the sender's rate is {} Gb/s with the shim, but must be at least {}",
                    format_figure(shimmed_gbps), format_figure(least_gbps)));
  }
  if (plugin)
    failures.push_back("in a real NCCL job, " + plugin->reason + "; to fix it: " + plugin->fix);

  comparison.nccl_is_isolated = failures.empty() && !unsplit_bulk(comparison, sender);
  comparison.notes.insert(comparison.notes.end(), failures.begin(), failures.end());
}

}  // namespace perf_shim::cli
