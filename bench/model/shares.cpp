// How the shim divides the link between tenants that all want it.
#include <fmt/core.h>

#include "cases.hpp"

namespace perf_shim::ab {
namespace {

// The first `count` of the senders should have `wanted_percent` of what all of them get.
struct Split {
  std::vector<Tenant> senders;
  std::size_t count = 1;
  double wanted_percent = 50;
  double margin = 3;
  bool has_probe = false;
};

void split_row(const Bench& bench, const std::string& name, const Split& split) {
  std::vector<Tenant> tenants = split.senders;
  if (split.has_probe) tenants.push_back(latency());
  const Outcome outcome = bench.shimmed(tenants, split.has_probe ? 100_ms : 20_ms);
  const double total = bench.part_of_link(std::span(outcome).first(split.senders.size()));
  const double share = bench.part_of_link(std::span(outcome).first(split.count)) / total;
  bench.table.row(
      name, {percent("share", share)
                 .within(split.wanted_percent - split.margin, split.wanted_percent + split.margin),
             percent("total", total).at_least(95)});
}

std::vector<Tenant> team_of(int processes) {
  std::vector<Tenant> members;
  for (int index = 0; index < processes; ++index)
    members.emplace_back(bulk(fmt::format("team{}", index))).group = "team";
  return members;
}

void beside_rate(Bench& bench) {
  const Outcome outcome = bench.shimmed({bulk(), rate()});
  bench.table.row("bulk beside message rate",
                  {Reading{"messages", outcome[1].mops, " M/s"}.at_least(9.7),
                   Reading{"bulk", outcome[0].gbps, " Gb/s"}.at_least(85)});
}

void qp_hog(Bench& bench) {
  for (const std::uint32_t qps : {8U, 64U})
    split_row(bench, fmt::format("1 QP against {}", qps), {{bulk(), bulk("hog", qps)}});
  split_row(bench, "1 QP against 8, both asleep", {{sleeper(), sleeper("hog", 8)}});
}

void weights(Bench& bench) {
  Tenant heavy = bulk("heavy");
  heavy.weight = 3;
  Split split{.senders = {bulk("light"), heavy}, .wanted_percent = 25};
  split_row(bench, "weights 1:3", split);
  split.senders[0].qps = 8;
  split_row(bench, "  the light one has 8 QPs", split);
  split.has_probe = true;
  split_row(bench, "  and a latency tenant", split);
}

void processes(Bench& bench) {
  Split split{.senders = team_of(4), .count = 4};
  split.senders.push_back(bulk());
  split_row(bench, "4 processes against 1", split);
  split.has_probe = true;
  split_row(bench, "  and a latency tenant", split);
  split.has_probe = false;
  for (Tenant& member : std::span(split.senders).first(3)) {
    member.message_bytes = 64_KiB;
    member.depth = 1;
    member.gap_ns = 2_ms;
  }
  split_row(bench, "  three of them nearly idle", split);
}

void distant_peer(Bench& bench) {
  Tenant far = bulk("far");
  far.distances = {3};
  split_row(bench, "a peer three times as distant", {.senders = {bulk(), far}, .margin = 5});
}

// The first `count` of the tenants are capped.
void cap_row(const Bench& bench, const std::string& name, std::vector<Tenant> tenants,
             std::size_t count, double cap_gbps) {
  for (Tenant& each : std::span(tenants).first(count)) each.rate_cap_bytes_per_ns = cap_gbps / 8;
  // A cap counts the headers of small requests.
  const std::uint64_t bytes = tenants[0].message_bytes;
  const double overhead =
      bytes < nic::large_request_bytes
          ? bench.plan.profile.packet_overhead_bytes / static_cast<double>(bytes)
          : 0;
  const Outcome outcome = bench.shimmed(tenants, 120_ms);
  double gbps = 0;
  for (const Figures& tenant : std::span(outcome).first(count))
    gbps += tenant.gbps * (1 + overhead);
  const Reading total = percent("total", bench.part_of_link(outcome));
  bench.table.row(name, {percent("of the cap", gbps / cap_gbps).within(95, 105),
                         count < tenants.size() ? total.at_least(95) : total});
}

void rate_cap(Bench& bench) {
  cap_row(bench, "a cap of 10 Gb/s, alone", {bulk()}, 1, 10);
  Tenant reader = sleeper("reader", 8);
  reader.opcode = Opcode::read;
  cap_row(bench, "  8 QPs that read and sleep", {reader}, 1, 10);
  cap_row(bench, "  over 4 processes", team_of(4), 4, 10);
  cap_row(bench, "  beside bulk and latency", {bulk("capped"), bulk(), latency()}, 1, 10);
  cap_row(bench, "a cap of 1 Gb/s on 16 B", {rate()}, 1, 1);
}

void lone_job(Bench& bench) {
  const auto splits_in = [&](std::int64_t duration_ns) {
    return bench.shimmed({bulk()}, duration_ns)[0].events.back().value("split_requests", 0.0);
  };
  bench.table.row(
      "a job that is alone",
      {percent("rate", bench.part_of_link(bench.shimmed({bulk()}))).at_least(99.5),
       Reading{"split once warm", splits_in(500_ms) - splits_in(10_ms), "", 0}.at_most(0)});
}

void reader_and_writer(Bench& bench) {
  Tenant reader = bulk("reader");
  reader.opcode = Opcode::read;
  const Outcome outcome = bench.shimmed({reader, bulk()});
  bench.table.row("a reader beside a writer",
                  {percent("reader", outcome[0].gbps / bench.alone(reader).gbps).at_least(90),
                   percent("writer", outcome[1].gbps / bench.alone(bulk()).gbps).at_least(90)});
}

void unshimmed_neighbour(Bench& bench) {
  Tenant neighbour = bulk("neighbour");
  neighbour.managed = false;
  neighbour.start = 0.1;
  Scenario scenario{.tenants = {bulk(), neighbour}};
  for (const char* name : {"beside an unshimmed neighbour", "  and a latency tenant"}) {
    const double part =
        bench.run(Treatment::shim, scenario)[0].gbps / bench.run(Treatment::none, scenario)[0].gbps;
    bench.table.row(name, {percent("of its unshimmed rate", part).at_least(90)});
    scenario.tenants.push_back(latency());
  }
}

}  // namespace

Cases share_cases() {
  return {{"rate", beside_rate},
          {"hog", qp_hog},
          {"weights", weights},
          {"processes", processes},
          {"distant", distant_peer},
          {"cap", rate_cap},
          {"alone", lone_job},
          {"reader", reader_and_writer},
          {"unshimmed", unshimmed_neighbour}};
}

}  // namespace perf_shim::ab
