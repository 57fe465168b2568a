// What a latency tenant gains from the shim, and what the bulk beside it pays.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cases.hpp"
#include "tool/ab/scenario_file.hpp"

namespace perf_shim::ab {
namespace {

// A probe that sends back to back can fall into step with evenly spaced pieces.
Tenant sparse_probe() { return latency(7_us); }

Protection protection_by(const Bench& bench, Treatment treatment, const Tenant& sender,
                         const Tenant& probe = latency()) {
  const Scenario scenario{.modelled_duration_ns = sender.sleeps ? 40_ms : 20_ms,
                          .tenants = {sender, probe}};
  return bench.protection(bench.run(treatment, scenario), probe);
}

void rival_row(const Bench& bench, const std::string& name, const Protection& theirs,
               const Protection& ours) {
  const bool wins = theirs.p99_ratio < ours.p99_ratio && theirs.bulk_part > ours.bulk_part;
  bench.table.row(name, {theirs.p99(), theirs.rate()}, wins ? "it is better on both" : "");
}

void default_host(Bench& bench) {
  const Protection ours = protection_by(bench, Treatment::shim, bulk());
  bench.table.row("bulk beside latency", ours.against(1.5, 95));
  for (const auto& [name, treatment] : {std::pair{"  no shim", Treatment::none},
                                        {"  the paper's policy", Treatment::paper},
                                        {"  Justitia's, strict", Treatment::justitia_strict},
                                        {"  Justitia's, relaxed", Treatment::justitia_relaxed}}) {
    rival_row(bench, name, protection_by(bench, treatment, bulk()), ours);
  }
}

// Ours beside the paper's policy, with `flag` at each of the values.
Case across_hosts(const char* name, const std::string& flag, const std::vector<std::string>& values,
                  const Tenant& sender = bulk()) {
  return {name, [=](Bench& bench) {
            for (const std::string& value : values) {
              const std::string flags = value.empty() ? flag : fmt::format("{} {}", flag, value);
              const Bench host = bench.on(flags);
              const Protection ours = protection_by(host, Treatment::shim, sender);
              bench.table.row(flags + (sender.sleeps ? ", asleep" : ""), ours.against(2, 90));
              rival_row(bench, "  the paper's policy",
                        protection_by(host, Treatment::paper, sender), ours);
            }
          }};
}

void other_links(Bench& bench) {
  for (const char* flags : {"--profile 25", "--profile 400", "--profile 2x100"}) {
    const Bench host = bench.on(flags);
    const Tenant sender = bulk("bulk", host.plan.profile.links());
    bench.table.row(flags, protection_by(host, Treatment::shim, sender).against(2, 90));
  }
  Bench far = bench;
  far.plan.profile.network_ns += double{2_us};
  bench.table.row("twice the round trip",
                  protection_by(far, Treatment::shim, bulk()).against(2, 90));
}

// Here a bulk job's delay does not tell what a small message meets, so protection may yield.
void other_nics(Bench& bench) {
  for (const char* flags : {"--ack-delay 4us", "--payload-fetch 800ns"}) {
    const Bench host = bench.on(flags);
    const Protection ours = protection_by(host, Treatment::shim, bulk());
    bench.table.row(flags, {ours.p99(), ours.rate().at_least(90)});
    rival_row(bench, "  the paper's policy", protection_by(host, Treatment::paper, bulk()), ours);
  }
}

// Without a target the rate must hold, and with one the latency.
void target_rows(const Bench& bench, const std::string& flags,
                 std::initializer_list<double> targets_us) {
  // A smaller one is less than the pieces in flight take on a slow host or link.
  constexpr double least_promised_us = 5;
  for (const double target_us : targets_us) {
    Tenant probe = latency();
    probe.latency_target_ns = std::llround(target_us * 1_us);
    const Protection result = protection_by(bench.on(flags), Treatment::shim, bulk(), probe);
    const Reading added{"added", result.added_us, " us", 2};
    bench.table.row(
        target_us > 0 ? fmt::format("  a target of {} us", target_us) : "no target " + flags,
        {result.p99(), target_us >= least_promised_us ? added.at_most(target_us) : added,
         target_us > 0 ? result.rate() : result.rate().at_least(90)});
  }
}

void frontier(Bench& bench) {
  target_rows(bench, "", {0, 0.1, 0.25, 0.5, 1, 2, 5, 10});
  target_rows(bench, "--cpu-factor 3", {0, 0.5, 1, 2, 5});
  target_rows(bench, "--profile 25", {0, 1, 5, 10, 50});
}

// A host too slow for both, with no help from its NIC.
void yielding(Bench& bench) { target_rows(bench, "--cpu-factor 20 --variant refuses", {0, 5}); }

// From the part `from` of the run to the end of the last step that is bad.
template <class IsBad>
double settling_ms(const std::vector<double>& timeline, double from, std::int64_t duration_ns,
                   IsBad is_bad) {
  const auto steps = static_cast<double>(timeline.size());
  const auto settled = std::find_if(timeline.rbegin(), timeline.rend(), is_bad).base();
  const auto late_steps = (settled - timeline.begin()) - std::lround(from * steps);
  return static_cast<double>(std::max(late_steps, 0L) * duration_ns) / steps / 1_ms;
}

void newcomer(Bench& bench) {
  constexpr std::int64_t duration_ns = 40_ms;
  Tenant probe = latency();
  // Each seed meets the job at another point of its timers.
  probe.start = 0.5 + 0.005 * static_cast<double>(bench.plan.seed * 7 % 30);
  const double idle_us = bench.alone(probe).p99_us;
  const auto newcomer_row = [&](const char* name, const Bench& host, const Tenant& sender) {
    const double late_ms =
        settling_ms(host.shimmed({sender, probe}, duration_ns)[1].timeline_worst_us, probe.start,
                    duration_ns, [&](double us) { return us > 2.5 * idle_us; });
    bench.table.row(name, {Reading{"within 2.5x idle after", late_ms, " ms"}.at_most(2)});
  };
  newcomer_row("a newcomer beside a job that polls", bench, bulk());
  newcomer_row("  of 2 QPs with 8 x 512 KiB each", bench,
               {.name = "bulk", .message_bytes = 512_KiB, .qps = 2, .depth = 8});
  newcomer_row("  --variant needs-shared-doorbell", bench.on("--variant needs-shared-doorbell"),
               bulk());
}

void departure(Bench& bench) {
  constexpr std::int64_t duration_ns = 120_ms;
  Tenant visitor = bulk("visitor");
  visitor.start = 0.4;
  visitor.stop = 0.6;
  const double link_gbps = bench.alone(bulk()).gbps;
  const double late_ms =
      settling_ms(bench.shimmed({bulk(), visitor}, duration_ns)[0].timeline_gbps, visitor.stop,
                  duration_ns, [&](double gbps) { return gbps < 0.95 * link_gbps; });
  bench.table.row("a bulk tenant leaves",
                  {Reading{"95% of the link after", late_ms, " ms"}.at_most(30)});
}

struct Promise {
  double most_ratio = Reading::unbounded;
  double most_cores = Reading::unbounded;
};

// Nothing but the rate is promised where the NIC does not keep the pace.
void sleeper_rows(const Bench& bench, const std::string& variant, Promise promise) {
  if (bench.plan.backend == "software") promise = {};
  const Bench host = bench.on("--variant " + variant);
  const auto row = [&](const std::string& name, std::uint32_t qps, const Tenant& probe) {
    const Outcome outcome = host.shimmed({sleeper("sleeper", qps), probe}, 40_ms);
    const Protection result = host.protection(outcome, probe);
    bench.table.row(name,
                    {result.p99().at_most(promise.most_ratio),
                     result.rate().at_least(90),
                     Reading{"cores", outcome[0].cpu_cores, "", 2}.at_most(promise.most_cores),
                     {"wake-ups a ms", outcome[0].wakeups_per_second / 1000, "", 0}});
  };
  row("asleep, --variant " + variant, 1, latency());
  row("  beside a sparse probe", 1, sparse_probe());
  row("  with 8 QPs", 8, latency());
}

void sleeping(Bench& bench) {
  sleeper_rows(bench, "works", {.most_ratio = 2, .most_cores = 0.3});
  sleeper_rows(bench, "no-enable", {});
  sleeper_rows(bench, "refuses", {});
}

void shared_doorbell(Bench& bench) {
  sleeper_rows(bench, "needs-shared-doorbell", {.most_ratio = 2});
}

void spinning(Bench& bench) {
  Tenant sender = sleeper();
  sender.spins = true;
  Bench software = bench;
  software.plan.backend = "software";
  const Outcome outcome = software.shimmed({sender, latency()}, 40_ms);
  std::vector<Reading> readings = software.protection(outcome, latency()).against(2, 90);
  readings.push_back({"cores", outcome[0].cpu_cores, "", 2});
  bench.table.row("asleep, in software, with spin", readings);
}

void each_qp(Bench& bench) {
  Tenant server{.name = "server", .message_bytes = 64_KiB, .qps = 2, .step_bytes = 4_KiB};
  const double idle_us = bench.alone(steps_of(server)).p99_us;
  const auto server_row = [&](const char* name, std::vector<Tenant> senders) {
    senders.push_back(server);
    const Outcome outcome = bench.shimmed(std::move(senders));
    const Protection result{.p99_ratio = outcome.back().p99_us / idle_us,
                            .bulk_part = bench.part_of_link(outcome)};
    bench.table.row(name, result.against(server.classes_each_qp ? 2 : Reading::unbounded, 90));
  };
  server_row("steps and bulk in one process", {bulk()});
  server.classes_each_qp = true;
  server_row("  each QP classed", {bulk()});
  server_row("  each QP classed, alone", {});
}

void many_tenants(Bench& bench) {
  constexpr std::size_t senders = 16;
  Scenario scenario{.modelled_duration_ns = 60_ms, .warm_up = 0.75};
  for (std::size_t index = 0; index < senders; ++index) {
    scenario.tenants.emplace_back(bulk(fmt::format("bulk{}", index))).start =
        0.03 * static_cast<double>(index);
  }
  scenario.tenants.push_back(latency());
  const Outcome outcome = bench.run(Treatment::shim, scenario);
  double sum = 0;
  double squares = 0;
  for (const Figures& tenant : std::span(outcome).first(senders)) {
    sum += tenant.gbps;
    squares += tenant.gbps * tenant.gbps;
  }
  std::vector<Reading> readings = bench.protection(outcome, latency()).against(2, 90);
  readings.push_back(
      Reading{"Jain's index", sum * sum / (senders * squares), "", 3}.at_least(0.98));
  bench.table.row("16 bulk tenants and latency", readings);
}

void inference(Bench& bench) {
  const Tenant decode{.name = "decode", .message_bytes = 4_KiB, .depth = 1, .gap_ns = 20_us};
  const Tenant cache{
      .name = "kv", .message_bytes = 64_KiB, .qps = 2, .depth = 256, .transfer_bytes = 2_GiB};
  const Tenant training{.name = "training", .message_bytes = 512_KiB, .qps = 4, .depth = 8};
  const Outcome outcome = bench.shimmed({cache, training, decode}, 40_ms);
  bench.table.row("decode beside kv and training",
                  bench.protection(outcome, decode).against(2, 90));
}

void nccl(Bench& bench) {
  const Outcome outcome = bench.run(Treatment::shim, cli::load_scenario("nccl"));
  bench.table.row("NCCL beside latency", bench.protection(outcome, latency()).against(1.5, 95));
}

}  // namespace

Cases protection_cases() {
  const std::vector<std::string> wait_costs{"20ns", "50ns", "72ns", "120ns", "170ns"};
  return {{"latency", default_host},
          across_hosts("cpu-factor", "--cpu-factor", {"0.5", "1.5", "2", "3"}),
          across_hosts("doorbell", "--doorbell", {"0", "150ns"}),
          across_hosts("wake-up", "--wake-up", {"5us", "15us", "30us", "50us"}, sleeper()),
          across_hosts("wait-cost", "--wait-cost", wait_costs),
          across_hosts("wait-cost-asleep", "--wait-cost", wait_costs, sleeper()),
          across_hosts("stalls", "--stalls", {""}),
          {"links", other_links},
          {"nics", other_nics},
          {"frontier", frontier},
          {"yield", yielding},
          {"newcomer", newcomer},
          {"departure", departure},
          {"sleeping", sleeping},
          {"shared-doorbell", shared_doorbell},
          {"spin", spinning},
          {"per-qp", each_qp},
          {"many", many_tenants},
          {"inference", inference},
          {"nccl", nccl}};
}

}  // namespace perf_shim::ab
