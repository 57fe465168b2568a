// Queues beyond the sender's own port. This part of the model is not calibrated.
#include <fmt/core.h>

#include <numeric>

#include "cases.hpp"
#include "perf_shim/schedule/terms.hpp"
#include "tool/ab/scenario_file.hpp"

namespace perf_shim::ab {
namespace {

constexpr std::int64_t target_ns = 10_us;
constexpr double most_added_us = 2 * target_ns / 1e3;

Tenant sender(const std::string& host, std::vector<std::string> peers = {"sink"}) {
  return {.name = host.substr(rack_of(host).size()),
          .message_bytes = 64_KiB,
          .qps = 2,
          .depth = 32,
          .fabric_target_ns = target_ns,
          .host = host,
          .peers = std::move(peers)};
}

std::vector<Tenant> senders(int count, Tenant model = sender("")) {
  std::vector<Tenant> all;
  for (int index = 0; index < count; ++index) {
    model.name = model.host = fmt::format("host{}", index);
    all.push_back(model);
  }
  return all;
}

Tenant bystander() {
  Tenant probe = latency();
  probe.host = "bystander";
  probe.peers = {"sink"};
  return probe;
}

std::vector<Tenant> without_target(std::vector<Tenant> tenants) {
  for (Tenant& tenant : tenants) tenant.fabric_target_ns = 0;
  return tenants;
}

double jain_index(std::span<const Figures> tenants) {
  double sum = 0;
  double squares = 0;
  for (const Figures& tenant : tenants) {
    sum += tenant.gbps;
    squares += tenant.gbps * tenant.gbps;
  }
  return sum * sum / squares / static_cast<double>(tenants.size());
}

void incast_row(const Bench& bench, const std::string& name, std::vector<Tenant> tenants) {
  tenants.push_back(bystander());
  Plan plan = bench.plan;
  plan.treatment = Treatment::shim;
  const Result result = run({.modelled_duration_ns = 30_ms, .tenants = tenants}, plan);
  const Protection protection = bench.protection(result.tenants, bystander());
  bench.table.row(
      name, {Reading{"added p99", protection.added_us, " us"}.at_most(most_added_us),
             protection.rate().at_least(92),
             Reading{"pauses", static_cast<double>(result.pfc_pauses), "", 0}.at_most(0),
             Reading{"Jain", jain_index(std::span(result.tenants).first(tenants.size() - 1)), "", 3}
                 .at_least(0.97)});
}

void incast(Bench& bench, std::initializer_list<int> counts) {
  for (const int count : counts) incast_row(bench, fmt::format("{} hosts", count), senders(count));
}

void latecomers(Bench& bench) {
  for (const int count : {2, 8}) {
    std::vector<Tenant> tenants = senders(count);
    tenants.back().start = 0.2;
    incast_row(bench, fmt::format("the last of {} comes late", count), tenants);
  }
  std::vector<Tenant> tenants = senders(6);
  for (std::size_t index = 0; index < tenants.size(); ++index)
    tenants[index].start = 0.06 * static_cast<double>(index);
  incast_row(bench, "6, one after another", tenants);
}

// Their idle delay could hide a queue.
void far_crowd(Bench& bench) {
  std::vector<Tenant> tenants = senders(24);
  for (std::size_t index = 0; index < tenants.size(); ++index) {
    tenants[index].start = 0.01 * static_cast<double>(index);
    if (index % 2 == 0) tenants[index].host = "far/" + tenants[index].host;
  }
  incast_row(bench, "24 in turn, half in another rack", tenants);
}

double mean_transfer_us(std::span<const Figures> tenants) {
  double sum = 0;
  for (const Figures& tenant : tenants) sum += tenant.transfer_mean_us;
  return sum / static_cast<double>(tenants.size());
}

void bursts(Bench& bench) {
  for (const auto& [count, bytes] : {std::pair{2, 8_MiB}, {8, 4_MiB}, {32, 1_MiB}}) {
    Tenant model = sender("");
    model.transfer_bytes = bytes;
    model.gap_ns = 1_s;
    model.start = 0.2;
    const Scenario scenario{
        .modelled_duration_ns = 20_ms, .warm_up = 0, .tenants = senders(count, model)};
    bench.table.row(fmt::format("{} hosts, {} MiB each", count, bytes / 1_MiB),
                    {times("transfers", mean_transfer_us(bench.run(Treatment::shim, scenario)) /
                                            mean_transfer_us(bench.run(Treatment::none, scenario)))
                         .at_most(1.1)});
  }
}

void remote_weights(Bench& bench) {
  for (const Opcode opcode : {Opcode::write, Opcode::read}) {
    std::vector<Tenant> tenants = senders(2);
    for (Tenant& tenant : tenants) tenant.opcode = opcode;
    tenants[1].weight = 3;
    const Outcome outcome = bench.shimmed(tenants);
    bench.table.row(
        opcode == Opcode::write ? "1:3 from two hosts" : "  with READs",
        {percent("share", outcome[0].gbps / (outcome[0].gbps + outcome[1].gbps)).within(22, 28),
         percent("total", bench.part_of_link(outcome)).at_least(92)});
  }
}

void free_path(Bench& bench) {
  const auto row = [](const Bench& host, const std::string& name, auto change) {
    Tenant tenant = sender("source");
    change(tenant);
    const Figures with = host.shimmed({tenant})[0];
    const Figures without = host.shimmed(without_target({tenant}))[0];
    host.table.row(name, {times("slower", sends_in_transfers(tenant)
                                              ? with.transfer_mean_us / without.transfer_mean_us
                                              : without.gbps / with.gbps)
                              .at_most(1.03)});
  };
  const auto unchanged = [](Tenant&) {};
  row(bench, "steady", unchanged);
  row(bench, "READs", [](Tenant& tenant) { tenant.opcode = Opcode::read; });
  row(bench, "READs from another rack", [](Tenant& tenant) {
    tenant.opcode = Opcode::read;
    tenant.peers = {"far/sink"};
  });
  row(bench, "4 KiB", [](Tenant& tenant) { tenant.message_bytes = 4_KiB; });
  row(bench, "asleep", [](Tenant& tenant) { tenant.sleeps = true; });
  row(bench, "polls every 20 us", [](Tenant& tenant) { tenant.poll_every_ns = 20_us; });
  row(bench, "8 MiB bursts", [](Tenant& tenant) {
    tenant.transfer_bytes = 8_MiB;
    tenant.gap_ns = 1_ms;
  });
  row(bench, "in another rack", [](Tenant& tenant) { tenant.peers = {"far/sink"}; });
  row(bench, "there, and ready to move", [](Tenant& tenant) {
    tenant.peers = {"far/sink"};
    tenant.spread_paths = SpreadPaths::move;
  });
  row(bench, "8 peers", [](Tenant& tenant) {
    tenant.peers = {"a", "b", "c", "d", "e", "f", "g", "h"};
    tenant.qps = 8;
  });
  row(bench, "READs from 4 peers", [](Tenant& tenant) {
    tenant.opcode = Opcode::read;
    tenant.peers = {"a", "b", "c", "far/d"};
    tenant.qps = 4;
  });
  row(bench.on("--stalls"), "stalls", unchanged);
  row(bench.on("--cpu-factor 3"), "CPU factor 3", unchanged);
  row(bench.on("--profile 400"), "400 Gb/s", unchanged);
}

// Whatever the crowded peer cannot take should go to the other.
void two_peers(Bench& bench) {
  std::vector<Tenant> tenants = senders(4);
  tenants[0].peers = {"sink", "free"};
  tenants.push_back(bystander());
  const Outcome outcome = bench.shimmed(tenants);
  bench.table.row(
      "one is crowded",
      {percent("its port", bench.part_of_link(std::span(outcome).first(1))).at_least(92),
       Reading{"added p99", bench.protection(outcome, bystander()).added_us, " us"}.at_most(
           most_added_us)});
}

// The first tenant alone has the shim.
void foreign_row(const Bench& bench, const std::string& name, std::vector<Tenant> tenants,
                 std::int64_t duration_ns) {
  for (Tenant& rival : std::span(tenants).subspan(1)) rival.managed = false;
  const Figures with = bench.shimmed(tenants, duration_ns)[0];
  const Figures without = bench.shimmed(without_target(tenants), duration_ns)[0];
  const bool says_why = std::ranges::any_of(with.events, [](const auto& event) {
    return event["event"] == "peer" && event["queue"] == name_of(Congestion::foreign);
  });
  bench.table.row(name, {percent("kept", with.gbps / without.gbps).at_least(80)},
                  says_why ? "" : "the log does not say why");
}

void foreign(Bench& bench) {
  for (const int rivals : {1, 3})
    foreign_row(bench, fmt::format("beside {} without the shim", rivals), senders(1 + rivals),
                60_ms);
}

// These take long to find out, so the measured half is the whole time from one try to the next.
void quiet_foreign(Bench& bench) {
  const std::int64_t duration_ns = 2 * FabricTerms{.target_ns = target_ns}.retry_period_ns();
  std::vector<Tenant> tenants = senders(2);
  tenants[1].depth = 1;
  foreign_row(bench, "beside one that keeps a short queue", tenants, duration_ns);
  tenants = senders(2);
  for (Tenant& tenant : tenants) tenant.opcode = Opcode::read;
  foreign_row(bench, "a reader beside a reader", tenants, duration_ns);
}

void spread(Bench& bench) {
  const auto row = [&](const std::string& name, SpreadPaths level, double least_percent) {
    Scenario scenario{.modelled_duration_ns = 30_ms, .uplinks = 8};
    for (int index = 0; index < 8; ++index) {
      scenario.tenants
          .emplace_back(sender(fmt::format("a/s{}", index), {fmt::format("b/r{}", index)}))
          .spread_paths = level;
    }
    const double part = bench.part_of_link(bench.run(Treatment::shim, scenario)) / 8;
    bench.table.row(name, {percent("of the bisection", part).at_least(least_percent)});
  };
  row("16 flows, 8 uplinks, at connect", SpreadPaths::connect, -Reading::unbounded);
  row("  and moved", SpreadPaths::move, 90);
}

void disaggregated(Bench& bench) {
  const Scenario scenario = cli::load_scenario("disaggregated");
  const Outcome with = bench.run(Treatment::shim, scenario);
  const Outcome without = bench.run(Treatment::none, scenario);
  for (std::size_t index = 0; index < with.size(); ++index) {
    const Tenant& tenant = scenario.tenants[index];
    if (tenant.fabric_target_ns > 0) {
      bench.table.row(tenant.name, {times("transfer", with[index].transfer_mean_us /
                                                          without[index].transfer_mean_us)
                                        .at_most(1.1)});
    } else {
      const double idle_us = bench.alone(tenant).p99_us;
      bench.table.row(
          tenant.name,
          {Reading{"added p99", with[index].p99_us - idle_us, " us"}.at_most(most_added_us),
           Reading{"without", without[index].p99_us - idle_us, " us"}});
    }
  }
}

}  // namespace

Cases fabric_cases() {
  return {{"incast",
           [](Bench& bench) {
             incast(bench, {2, 3, 8});
           }},
          {"wide-incast",
           [](Bench& bench) {
             incast(bench, {16, 32, 63});
           }},
          {"latecomers", latecomers},
          {"far-crowd", far_crowd},
          {"bursts-together", bursts},
          {"remote-weights", remote_weights},
          {"free-path", free_path},
          {"two-peers", two_peers},
          {"foreign", foreign},
          {"quiet-foreign", quiet_foreign},
          {"spread", spread},
          {"disaggregated", disaggregated}};
}

}  // namespace perf_shim::ab
