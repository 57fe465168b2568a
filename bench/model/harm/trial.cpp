#include "trial.hpp"

#include <algorithm>
#include <cmath>

#include "fair_share.hpp"

namespace perf_shim::ab {
namespace {

constexpr double most_times_worse = 1.1;
constexpr double least_part_of_total = 0.9;

// It sends little, and waits for it.
bool waits_for_little(const Tenant& tenant) {
  const bool one_round_at_a_time =
      sends_in_transfers(tenant) &&
      tenant.transfer_bytes == tenant.message_bytes * tenant.depth * tenant.qps;
  return is_latency_probe(tenant) ||
         (one_round_at_a_time && tenant.message_bytes < 16_KiB && tenant.depth * tenant.qps <= 8);
}

// Without the shim nothing is learned and nothing depends on a pause, so it can be short.
Figures run_alone(Tenant tenant, const Plan& plan) {
  tenant.start = 0;
  tenant.gap_ns = std::min<std::int64_t>(tenant.gap_ns, waits_for_little(tenant) ? 5_us : 100_us);
  Scenario solo{.modelled_duration_ns = 3_ms, .warm_up = 0.1, .tenants = {tenant}};
  for (;; solo.modelled_duration_ns *= 4) {
    Figures figures = run(solo, plan).tenants[0];
    if (!sends_in_transfers(tenant) || figures.transfer_mean_us > 0) return figures;
  }
}

class Trial {
 public:
  Trial(const Scenario& scenario, const Unshimmed& unshimmed, const Plan& plan)
      : scenario_(scenario),
        profile_(plan.profile),
        measured_ns_(static_cast<double>(scenario.modelled_duration_ns) * (1 - scenario.warm_up)),
        alone_(unshimmed.alone),
        without_(unshimmed.together),
        with_(run(scenario, plan).tenants) {
    std::vector<Demand> demands;
    for (const Tenant& tenant : scenario.tenants)
      demands.push_back(demand_of(tenant, alone_.at(demands.size())));
    stretches_ = fair_stretches(demands, profile_.link_gbps * profile_.links() / 8, measured_ns_);
  }

  Verdict judge() {
    for (std::size_t index = 0; index < scenario_.tenants.size(); ++index) {
      waits_for_little(scenario_.tenants[index]) ? judge_latency(index) : judge_bulk(index);
    }
    const double with = wire_gbps(with_);
    const double without = wire_gbps(without_);
    verdict_.findings.push_back(
        {"total", "Gb/s", with, without, 0, without / with, with < least_part_of_total * without});
    return verdict_;
  }

 private:
  // Bytes on the wire for each byte of a message.
  [[nodiscard]] double wire_factor(const Tenant& tenant) const {
    const auto bytes = static_cast<double>(tenant.message_bytes);
    return 1 + std::ceil(bytes / profile_.mtu_bytes) * profile_.packet_overhead_bytes / bytes;
  }

  [[nodiscard]] Demand demand_of(const Tenant& tenant, const Figures& alone) const {
    const double bytes = static_cast<double>(tenant.transfer_bytes) * wire_factor(tenant);
    return {.is_inbound = tenant.opcode == Opcode::read,
            .weight = tenant.weight,
            .peak_bytes_per_ns = sends_in_transfers(tenant)
                                     ? bytes / (alone.transfer_mean_us * 1_us)
                                     : alone.gbps / 8 * wire_factor(tenant),
            .transfer_bytes = bytes,
            .gap_ns = static_cast<double>(tenant.gap_ns)};
  }

  // If none has ended, one takes at least the whole run.
  [[nodiscard]] double transfer_us(const Figures& figures) const {
    return figures.transfer_mean_us > 0 ? figures.transfer_mean_us : measured_ns_ / 1_us;
  }

  // A bursty tenant's rate comes from its period, so that a burst more or less in the run is no
  // loss.
  [[nodiscard]] double wire_gbps(const std::vector<Figures>& all) const {
    double total = 0;
    for (std::size_t index = 0; index < all.size(); ++index) {
      const Tenant& tenant = scenario_.tenants[index];
      const double period_ns = transfer_us(all[index]) * 1_us + static_cast<double>(tenant.gap_ns);
      total +=
          wire_factor(tenant) * (sends_in_transfers(tenant)
                                     ? 8 * static_cast<double>(tenant.transfer_bytes) / period_ns
                                     : all[index].gbps);
    }
    return total;
  }

  [[nodiscard]] double p99_us(const Figures& figures) const {
    return figures.p99_us > 0 ? figures.p99_us : measured_ns_ / 1_us;
  }

  void add_time(std::size_t index, const std::string& figure, double with, double without,
                double fair) {
    const double times = with / std::max(without, fair);
    verdict_.findings.push_back({scenario_.tenants[index].name, figure, with, without, fair, times,
                                 times > most_times_worse});
  }

  void judge_bulk(std::size_t index) {
    const Tenant& tenant = scenario_.tenants[index];
    const Figures& with = with_[index];
    const Figures& without = without_[index];
    if (sends_in_transfers(tenant)) {
      add_time(index, "transfer us", transfer_us(with), transfer_us(without),
               transfer_us(alone_[index]) * stretches_[index].mean);
    } else {
      const double fair = alone_[index].gbps / stretches_[index].mean;
      const double times = std::min(without.gbps, fair) / with.gbps;
      verdict_.findings.push_back(
          {tenant.name, "Gb/s", with.gbps, without.gbps, fair, times, times > most_times_worse});
    }
    if (tenant.step_bytes > 0) add_time(index, "steps' p99 us", p99_us(with), p99_us(without), 0);
  }

  // A READ's request goes out, and its data comes in.
  [[nodiscard]] double neighbours_packets_us(const Tenant& tenant) const {
    double bytes = 0;
    for (const Tenant& other : scenario_.tenants) {
      if (&other == &tenant || (other.opcode == Opcode::read && tenant.opcode != Opcode::read))
        continue;
      bytes += wire_factor(other) * static_cast<double>(std::min<std::uint64_t>(
                                        other.message_bytes, profile_.mtu_bytes));
    }
    return 8 * bytes / profile_.link_gbps / 1_us;
  }

  void judge_latency(std::size_t index) {
    constexpr double least_samples = 100;
    const Tenant& tenant = scenario_.tenants[index];
    if (static_cast<double>(tenant.gap_ns) * least_samples > measured_ns_) return;
    const double idle_us = p99_us(alone_[index]);
    const double with_us = p99_us(with_[index]);
    const double without_us = p99_us(without_[index]);
    add_time(index, "p99 us", with_us, without_us,
             idle_us * stretches_[index].worst + neighbours_packets_us(tenant));
    verdict_.victims.push_back({with_us / idle_us, without_us / idle_us,
                                !std::ranges::all_of(scenario_.tenants, &Tenant::managed)});
  }

  const Scenario& scenario_;
  const nic::Profile& profile_;
  const double measured_ns_;
  const std::vector<Figures>& alone_;
  const std::vector<Figures>& without_;
  const std::vector<Figures> with_;
  std::vector<Stretch> stretches_;
  Verdict verdict_;
};

}  // namespace

Unshimmed run_unshimmed(const Scenario& scenario, const Plan& plan) {
  Unshimmed unshimmed{.together = run(scenario, plan).tenants};
  for (const Tenant& tenant : scenario.tenants) unshimmed.alone.push_back(run_alone(tenant, plan));
  return unshimmed;
}

Verdict try_scenario(const Scenario& scenario, const Unshimmed& unshimmed, const Plan& plan) {
  return Trial(scenario, unshimmed, plan).judge();
}

}  // namespace perf_shim::ab
