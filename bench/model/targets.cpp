// The shim on the model, with default settings, against its targets.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "cases.hpp"
#include "perf_shim/schedule/terms.hpp"
#include "tool/ab/scenario_file.hpp"

namespace perf_shim::ab {
namespace {

class Targets {
 public:
  explicit Targets(std::string backend) : backend_(std::move(backend)) {}

  int run(const std::string& only) {
    fmt::print("\nModelled, back end {}\n", backend_);
    using Case = void (Targets::*)();
    for (const auto& [name, method] : std::initializer_list<std::pair<std::string_view, Case>>{
             {"latency", &Targets::beside_latency},
             {"baselines", &Targets::baselines},
             {"rate", &Targets::beside_rate},
             {"hog", &Targets::qp_hog},
             {"weights", &Targets::weights},
             {"processes", &Targets::processes},
             {"cap", &Targets::rate_cap},
             {"target", &Targets::latency_target},
             {"per-qp", &Targets::each_qp},
             {"many", &Targets::many_tenants},
             {"alone", &Targets::alone},
             {"distant", &Targets::distant_peer},
             {"reader", &Targets::reader_and_writer},
             {"unshimmed", &Targets::unshimmed_neighbour},
             {"inference", &Targets::inference},
             {"nccl", &Targets::nccl},
             {"arrivals", &Targets::arrivals},
             {"sleeping", &Targets::sleeping},
             {"hardware", &Targets::unknown_hardware}}) {
      if (only.empty() || only.find(name) != std::string::npos) (this->*method)();
    }
    return missed_;
  }

 private:
  using Tenants = std::vector<Figures>;

  [[nodiscard]] Tenants measure(Treatment treatment, const Scenario& scenario,
                                const nic::Profile& profile = {}) const {
    return ab::run(scenario, {.treatment = treatment, .backend = backend_, .profile = profile})
        .tenants;
  }
  [[nodiscard]] Tenants shimmed(std::vector<Tenant> tenants,
                                const nic::Profile& profile = {}) const {
    return measure(Treatment::shim, {.tenants = std::move(tenants)}, profile);
  }
  [[nodiscard]] Figures solo(const Tenant& tenant, const nic::Profile& profile = {}) const {
    return measure(Treatment::none, {.modelled_duration_ns = 10_ms, .tenants = {tenant}},
                   profile)[0];
  }

  void row(const std::string& name, const std::string& figures, std::optional<bool> met) {
    missed_ += met == false ? 1 : 0;
    fmt::print("  {:<30} {}{}\n", name, figures, met == false ? "  MISSED" : "");
    std::fflush(stdout);
  }

  // The latency tenant is the last.
  struct Protection {
    double p99_ratio;
    double bulk_percent;
    [[nodiscard]] std::string text() const {
      return fmt::format("p99 {:.2f}x idle, bulk {:.1f}%", p99_ratio, bulk_percent);
    }
    [[nodiscard]] bool meets(double ratio, double percent) const {
      return p99_ratio <= ratio && bulk_percent >= percent;
    }
  };
  [[nodiscard]] Protection protection(const Tenants& tenants, const nic::Profile& profile = {},
                                      const Tenant& probe = latency()) const {
    return {tenants.back().p99_us / solo(probe, profile).p99_us,
            percent_of_link(std::span(tenants).first(tenants.size() - 1), profile)};
  }
  [[nodiscard]] double percent_of_link(std::span<const Figures> tenants,
                                       const nic::Profile& profile = {}) const {
    double gbps = 0;
    for (const Figures& tenant : tenants) gbps += tenant.gbps;
    return 100 * gbps / solo(bulk(), profile).gbps;
  }

  void beside_latency() {
    const Protection result = protection(shimmed({bulk(), latency()}));
    row("bulk beside latency", result.text(), result.meets(1.5, 95));
  }

  void baselines() {
    const Protection ours = protection(shimmed({bulk(), latency()}));
    for (const auto& [name, treatment] :
         {std::pair{"  no shim", Treatment::none},
          {"  the paper's policy (ours)", Treatment::paper},
          {"  Justitia strict (ours)", Treatment::justitia_strict},
          {"  Justitia relaxed (ours)", Treatment::justitia_relaxed}}) {
      const Protection theirs = protection(measure(treatment, {.tenants = {bulk(), latency()}}));
      row(name, theirs.text(), !theirs.meets(ours.p99_ratio, ours.bulk_percent));
    }
  }

  void beside_rate() {
    const Tenants tenants = shimmed({bulk(), rate()});
    row("bulk beside message rate",
        fmt::format("{:.1f} M/s, bulk {:.1f} Gb/s", tenants[1].mops, tenants[0].gbps),
        tenants[1].mops >= 9.7 && tenants[0].gbps >= 85);
  }

  void share_row(const std::string& name, const Tenant& other, double margin) {
    const Tenants tenants = shimmed({bulk(), other});
    const double share = 100 * tenants[0].gbps / (tenants[0].gbps + tenants[1].gbps);
    const double total = percent_of_link(tenants);
    row(name, fmt::format("share {:.1f}%, total {:.1f}%", share, total),
        std::abs(share - 50) <= margin && total >= 95);
  }

  void qp_hog() {
    for (const std::uint32_t qps : {8U, 64U})
      share_row(fmt::format("1 QP against {}", qps), bulk("hog", qps), 3);
  }

  // The first `count` of the tenants should have `percent` of what all of them but a probe get.
  void split_row(const std::string& name, std::vector<Tenant> senders, std::size_t count,
                 double percent, bool with_probe = false) {
    const std::size_t all = senders.size();
    if (with_probe) senders.push_back(latency());
    // Beside a latency tenant, the trims need several reviews to settle, and shares wander.
    const Tenants tenants = measure(
        Treatment::shim,
        {.modelled_duration_ns = with_probe ? 300_ms : 20_ms, .tenants = std::move(senders)});
    const double total = percent_of_link(std::span(tenants).first(all));
    const double share = 100 * percent_of_link(std::span(tenants).first(count)) / total;
    row(name, fmt::format("share {:.1f}%, total {:.1f}%", share, total),
        std::abs(share - percent) <= 3 && total >= 95);
  }

  static std::vector<Tenant> group_of(int processes, const Tenant& each) {
    std::vector<Tenant> members(static_cast<std::size_t>(processes), each);
    for (Tenant& member : members) {
      member.group = each.name;
      member.name += std::to_string(--processes);
    }
    return members;
  }

  void weights() {
    Tenant heavy = bulk("heavy");
    heavy.weight = 3;
    split_row("weights 1:3", {bulk(), heavy}, 1, 25);
    split_row("  the light one has 8 QPs", {bulk("light", 8), heavy}, 1, 25);
    split_row("  and a latency tenant", {bulk("light", 8), heavy}, 1, 25, true);
  }

  void processes() {
    std::vector<Tenant> tenants = group_of(4, bulk("team"));
    tenants.push_back(bulk());
    split_row("4 processes against 1", tenants, 4, 50);
    split_row("  and a latency tenant", tenants, 4, 50, true);
    for (Tenant& member : std::span(tenants).first(3)) {
      member.message_bytes = 64_KiB;
      member.depth = 1;
      member.gap_ns = 2_ms;
    }
    split_row("  three of them nearly idle", tenants, 4, 50);
  }

  // The first `count` of the tenants are capped.
  void cap_row(const std::string& name, std::vector<Tenant> senders, std::size_t count,
               double cap_gbps) {
    const bool has_neighbour = count < senders.size();
    for (Tenant& each : std::span(senders).first(count)) each.rate_cap_bytes_per_ns = cap_gbps / 8;
    // A cap counts the headers of small requests.
    const std::uint64_t bytes = senders[0].message_bytes;
    const double overhead =
        bytes < small_request_bytes
            ? static_cast<double>(packet_overhead_bytes) / static_cast<double>(bytes)
            : 0;
    const Tenants tenants =
        measure(Treatment::shim, {.modelled_duration_ns = 120_ms, .tenants = std::move(senders)});
    double gbps = 0;
    for (const Figures& tenant : std::span(tenants).first(count))
      gbps += tenant.gbps * (1 + overhead);
    const double total = percent_of_link(tenants);
    row(name, fmt::format("{:.1f}% of the cap, total {:.1f}%", 100 * gbps / cap_gbps, total),
        std::abs(gbps / cap_gbps - 1) <= 0.05 && (!has_neighbour || total >= 95));
  }

  void rate_cap() {
    cap_row("a cap of 10 Gb/s, alone", {bulk()}, 1, 10);
    Tenant other = bulk("other", 8);
    other.opcode = Opcode::read;
    other.sleeps = true;
    cap_row("  8 QPs that read and sleep", {other}, 1, 10);
    cap_row("  over 4 processes", group_of(4, bulk("team")), 4, 10);
    cap_row("  beside bulk and latency", {bulk("capped"), bulk(), latency()}, 1, 10);
    cap_row("a cap of 1 Gb/s on 16 B", {rate()}, 1, 1);
  }

  // On the slower link, where the default costs bulk the most.
  void latency_target() {
    const nic::Profile profile = nic::profile_of(25);
    const double idle_us = solo(latency(), profile).p99_us;
    double by_default = 0;
    for (const std::int64_t target_us : {0, 5, 10, 50}) {
      Tenant probe = latency();
      probe.latency_target_ns = target_us * 1_us;
      const Tenants tenants = shimmed({bulk(), probe}, profile);
      const double added_us = tenants[1].p99_us - idle_us;
      const double percent = protection(tenants, profile).bulk_percent;
      if (target_us == 0) by_default = percent;
      row(target_us == 0 ? "no latency target, 25 Gb/s"
                         : fmt::format("  a target of {} us", target_us),
          fmt::format("p99 {:.1f} us above idle, bulk {:.1f}%", added_us, percent),
          target_us == 0 || (added_us <= static_cast<double>(target_us) && percent > by_default));
    }
  }

  void each_qp() {
    Tenant server{.name = "server", .message_bytes = 64_KiB, .qps = 2, .step_bytes = 4_KiB};
    const double idle_us = solo(steps_of(server)).p99_us;
    const auto server_row = [&](const char* name, std::vector<Tenant> senders) {
      senders.push_back(server);
      const Tenants tenants = shimmed(std::move(senders));
      const Protection result{tenants.back().p99_us / idle_us, percent_of_link(tenants)};
      row(name, result.text(), !server.classes_each_qp || result.meets(2, 90));
    };
    server_row("steps and bulk in one process", {bulk()});
    server.classes_each_qp = true;
    server_row("  each QP classed", {bulk()});
    server_row("  each QP classed, alone", {});
  }

  void distant_peer() {
    Tenant far = bulk("far");
    far.distances = {3};
    share_row("a peer three times as distant", far, 5);
  }

  void many_tenants() {
    Scenario scenario{.modelled_duration_ns = 60_ms, .warm_up = 0.75};
    for (int index = 0; index < 16; ++index) {
      scenario.tenants.emplace_back(bulk("bulk" + std::to_string(index))).start = 0.03 * index;
    }
    scenario.tenants.push_back(latency());
    const Tenants tenants = measure(Treatment::shim, scenario);
    double sum = 0;
    double squares = 0;
    for (const Figures& tenant : std::span(tenants).first(16)) {
      sum += tenant.gbps;
      squares += tenant.gbps * tenant.gbps;
    }
    const double jain = sum * sum / (16 * squares);
    const Protection result = protection(tenants);
    row("16 bulk tenants and latency", fmt::format("{}, Jain's index {:.3f}", result.text(), jain),
        result.meets(2, 90) && jain >= 0.98);
  }

  void alone() {
    const auto splits_in = [&](std::int64_t duration_ns) {
      return measure(Treatment::shim, {.modelled_duration_ns = duration_ns, .tenants = {bulk()}})[0]
          .events.back()
          .value("split_requests", 0);
    };
    const double percent = percent_of_link(shimmed({bulk()}));
    const int warm_splits = splits_in(500_ms) - splits_in(10_ms);
    row("alone", fmt::format("{:.2f}% of unshimmed, {} split once warm", percent, warm_splits),
        percent >= 99.5 && warm_splits == 0);
  }

  void reader_and_writer() {
    Tenant reader = bulk("reader");
    reader.opcode = Opcode::read;
    const Tenants tenants = shimmed({reader, bulk()});
    const double reading = 100 * tenants[0].gbps / solo(reader).gbps;
    const double writing = 100 * tenants[1].gbps / solo(bulk()).gbps;
    row("a reader beside a writer", fmt::format("{:.1f}% and {:.1f}% of alone", reading, writing),
        std::min(reading, writing) >= 90);
  }

  void unshimmed_neighbour() {
    Tenant neighbour = bulk("neighbour");
    neighbour.managed = false;
    neighbour.start = 0.1;
    for (const bool protects : {false, true}) {
      Scenario scenario{.tenants = {bulk(), neighbour}};
      if (protects) scenario.tenants.push_back(latency());
      const double percent = 100 * measure(Treatment::shim, scenario)[0].gbps /
                             measure(Treatment::none, scenario)[0].gbps;
      row(protects ? "  and a latency tenant" : "beside an unshimmed neighbour",
          fmt::format("{:.1f}% of its unshimmed rate", percent), percent >= 80);
    }
  }

  void inference() {
    const Tenant decode{.name = "decode", .message_bytes = 4_KiB, .depth = 1, .gap_ns = 20_us};
    const Tenant cache{
        .name = "kv", .message_bytes = 64_KiB, .qps = 2, .depth = 256, .transfer_bytes = 2_GiB};
    const Tenant training{.name = "training", .message_bytes = 512_KiB, .qps = 4, .depth = 8};
    const Tenants tenants = measure(
        Treatment::shim, {.modelled_duration_ns = 40_ms, .tenants = {cache, training, decode}});
    const Protection result = protection(tenants, {}, decode);
    row("inference", result.text(), result.meets(2, 90));
  }

  void nccl() {
    const Protection result = protection(measure(Treatment::shim, cli::load_scenario("nccl")));
    row("nccl", result.text(), result.meets(1.5, 95));
  }

  void arrivals() {
    Tenant probe = latency();
    probe.start = 0.2;
    probe.stop = 0.5;
    Tenant visitor = bulk("visitor");
    visitor.start = 0.6;
    visitor.stop = 0.75;
    const Tenants tenants = measure(
        Treatment::shim,
        {.modelled_duration_ns = 120_ms, .warm_up = 0, .tenants = {bulk(), probe, visitor}});
    // From `from` until the last step before `to` in which the timeline is bad.
    const auto settling_ms = [](const std::vector<double>& timeline, double from, double to,
                                auto is_bad) {
      const auto steps = static_cast<double>(timeline.size());
      double last = from * steps;
      for (auto step = static_cast<std::size_t>(last); static_cast<double>(step) < to * steps;
           ++step) {
        if (is_bad(timeline[step])) last = static_cast<double>(step + 1);
      }
      return (last / steps - from) * 120;
    };
    const double idle_us = solo(latency()).p99_us;
    const double link_gbps = solo(bulk()).gbps;
    const double protected_ms = settling_ms(tenants[1].timeline_worst_us, probe.start, probe.stop,
                                            [&](double us) { return us > 2.5 * idle_us; });
    const double reused_ms = settling_ms(tenants[0].timeline_gbps, visitor.stop, 1,
                                         [&](double gbps) { return gbps < 0.95 * link_gbps; });
    row("arrivals",
        fmt::format("protected in {:.1f} ms, a share reused in {:.1f} ms", protected_ms, reused_ms),
        protected_ms <= 20 && reused_ms < 30);
  }

  void sleeping() {
    Tenant sleeper = bulk();
    sleeper.sleeps = true;
    const auto sleeper_row = [&](const char* name, nic::Variant variant, const Tenant& probe) {
      const Tenants tenants =
          measure(Treatment::shim, {.modelled_duration_ns = 60_ms, .tenants = {sleeper, probe}},
                  {.variant = variant});
      const Protection result = protection(tenants, {}, probe);
      const bool has_target = backend_ == "mlx5" && variant == nic::Variant::works;
      row(name,
          fmt::format("{}, {:.2f} cores, {:.0f} wake-ups a ms", result.text(), tenants[0].cpu_cores,
                      tenants[0].wakeups_per_second / 1000),
          !has_target || (result.meets(2, 90) && tenants[0].cpu_cores <= 0.3));
    };
    sleeper_row("a bulk job that sleeps", nic::Variant::works, latency());
    // A probe that sends back to back can fall into step with evenly spaced pieces.
    Tenant sparse_probe = latency();
    sparse_probe.gap_ns = 7_us;
    if (backend_ == "mlx5") {
      sleeper_row("  with a sparse probe", nic::Variant::works, sparse_probe);
      sleeper_row("  without ENABLE", nic::Variant::no_enable, latency());
      sleeper.qps = 8;
      sleeper_row("  with 8 QPs", nic::Variant::works, latency());
      sleeper_row("  with 8 QPs, without ENABLE", nic::Variant::no_enable, latency());
      sleeper.qps = 1;
    }
    // Beside a rival, the sleeper takes longer to find its pace.
    for (const auto& [name, duration_ns] : {std::pair{"  beside a job that polls", 60_ms},
                                            std::pair{"    from 200 to 400 ms", 400_ms}}) {
      const Tenants trio =
          measure(Treatment::shim, {.modelled_duration_ns = duration_ns,
                                    .tenants = {sleeper, bulk("poller"), sparse_probe}});
      row(name,
          fmt::format("{}, share {:.1f}%", protection(trio, {}, sparse_probe).text(),
                      100 * trio[0].gbps / (trio[0].gbps + trio[1].gbps)),
          std::nullopt);
    }
    if (backend_ != "mlx5") return;

    Tenant hog = bulk("hog", 8);
    hog.sleeps = true;
    for (const nic::Variant variant : {nic::Variant::works, nic::Variant::no_enable}) {
      const Tenants pair = shimmed({sleeper, hog}, {.variant = variant});
      row(variant == nic::Variant::works ? "1 QP against 8, both asleep" : "  without ENABLE",
          fmt::format("share {:.1f}%, total {:.1f}%, the hog wakes {:.0f} times a ms",
                      100 * pair[0].gbps / (pair[0].gbps + pair[1].gbps), percent_of_link(pair),
                      pair[1].wakeups_per_second / 1000),
          std::nullopt);
    }
  }

  void unknown_hardware() {
    const nic::Profile usual;
    for (const auto& [name, profile] : std::initializer_list<std::pair<const char*, nic::Profile>>{
             {"a WAIT of 20 ns", {.wait_ns = 20}},
             {"a WAIT of 170 ns", {.wait_ns = 170}},
             {"25 Gb/s", nic::profile_of(25)},
             {"400 Gb/s", nic::profile_of(400)},
             {"twice the round trip", {.network_ns = usual.network_ns + 2000}}}) {
      const Protection result = protection(shimmed({bulk(), latency()}, profile), profile);
      row(name, result.text(), result.meets(2, 90));
    }
  }

  std::string backend_;
  int missed_ = 0;
};

}  // namespace

int report_targets(const std::string& backend, const std::string& only) {
  return Targets(backend).run(only);
}

}  // namespace perf_shim::ab
