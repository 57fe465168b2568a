#include "draw.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <random>

#include "emulator/random.hpp"
#include "perf_shim/base/units.hpp"
#include "tool/ab/model_flags.hpp"

namespace perf_shim::ab {
namespace {

// Each statement draws at most once: the order of a call's arguments is the compiler's choice.
class Draw {
 public:
  Draw(std::uint64_t seed, bool has_hosts) : seed_(seed), has_hosts_(has_hosts), random_(seed) {}

  Drawn scenario() {
    draw_host();
    is_quiet_ = chance(0.3);
    bulk_tenants_ = has_hosts_ ? one_of({1, 2, 2, 3, 4, 6, 10}) : one_of({1, 1, 1, 2, 2, 2, 3, 4});
    if (has_hosts_) fabric_target_us_ = one_of({5, 10, 10, 20});
    has_weights_ = bulk_tenants_ > 1 && chance(0.3);
    for (int index = 1; index <= bulk_tenants_; ++index) add_bulk(index);

    const double warm_up_ms = std::ceil(std::max(least_ms, 2 * longest_period_ns_ / 1_ms));
    const double measured_ms = std::ceil(std::max(least_ms, 8 * longest_period_ns_ / 1_ms));
    const int small_tenants = one_of({0, 1, 1, 1, 1, 2});
    for (int index = 1; index <= small_tenants; ++index) add_small(index, measured_ms * 1_ms);

    const std::string flags = cli::changed_model_flags(profile_);
    return {
        fmt::format("# perf-shim ab FILE --no-baselines --seed {} --profile {}{}{}\n"
                    "version = 1\nduration = {}ms\nwarm_up = {:.0f}%\n{}",
                    seed_, profile_name_, flags.empty() ? "" : " ", flags, warm_up_ms + measured_ms,
                    100 * warm_up_ms / (warm_up_ms + measured_ms), tenants_),
        profile_};
  }

 private:
  static constexpr double least_ms = 10;  // of the warm-up, and of the time after it

  bool chance(double part) { return nic::draw_between(random_, 0, 1) < part; }

  template <class Value>
  Value one_of(std::initializer_list<Value> values) {
    return std::data(values)[random_() % values.size()];
  }

  // Each factor of two is as likely as any other.
  double spread_over(double least, double most) {
    return least * std::pow(most / least, nic::draw_between(random_, 0, 1));
  }

  template <class Value>
  void set(std::string_view key, const Value& value, std::string_view unit = "") {
    tenants_ += fmt::format("{} = {}{}\n", key, value, unit);
  }

  void set_size(std::string_view key, std::uint64_t bytes) {
    bytes % 1_KiB == 0 ? set(key, bytes / 1_KiB, " KiB") : set(key, bytes, " B");
  }

  void draw_host() {
    profile_name_ = one_of({"100", "100", "100", "100", "100", "25", "400", "2x100"});
    if (has_hosts_ && profile_name_ == "2x100") profile_name_ = "100";
    for (const auto& [name, profile] : nic::profile_names) {
      if (name == profile_name_) profile_ = profile;
    }
    if (chance(0.4)) profile_.host.cpu_factor = one_of({0.5, 1.5, 2.0, 3.0});
    if (chance(0.3)) profile_.host.doorbell_cpu_ns = one_of({0, 50, 150});
    if (chance(0.3)) profile_.host.wake_up_ns = one_of({5, 20, 30, 50}) * 1e3;
    profile_.host.stalls = chance(0.15);
    if (chance(0.3)) profile_.wait_ns = one_of({20, 50, 120, 170});
    if (chance(0.1)) profile_.ack_delay_ns = one_of({1, 4}) * 1e3;
    if (chance(0.1)) profile_.payload_fetch_ns = one_of({300, 800});
    using nic::Variant;
    if (chance(0.25)) {
      profile_.variant = Variant::needs_shared_doorbell;
    } else if (chance(0.2)) {
      profile_.variant = one_of({Variant::needs_cross_channel, Variant::refuses, Variant::ignores,
                                 Variant::no_enable, Variant::replays_enable});
    }
  }

  [[nodiscard]] double port_bytes_per_ns() const {
    return profile_.link_gbps * profile_.links() / 8;
  }

  // All have one peer, so its link is what they share, as tenants of one host share that one's.
  void draw_place(int index) {
    const bool is_far = chance(0.25);
    const bool has_company = chance(0.2);
    set("host", fmt::format("{}{}", is_far ? "far/distant" : "near", has_company ? 1 : index));
    set("peers", "sink");
    set("fabric_target", fabric_target_us_, "us");
  }

  void add_bulk(int index) {
    const bool is_bursty = is_quiet_ || chance(0.3);
    tenants_ += fmt::format("\n[tenant {}{}]\n", is_bursty ? "bursty" : "steady", index);
    set("opcode", one_of({"write", "write", "write", "write", "write", "write", "read", "read",
                          "write_imm", "send"}));
    const std::uint64_t message_bytes =
        one_of({4_KiB, 16_KiB, 64_KiB, 64_KiB, 256_KiB, 512_KiB, 512_KiB, 1_MiB, 1_MiB});
    set_size("message", message_bytes);
    // On a bond, an odd QP would make the result depend on which link it happens to get.
    const std::uint32_t qps = std::max(one_of({1U, 1U, 1U, 2U, 2U, 4U, 8U, 16U}), profile_.links());
    set("qps", qps);
    const std::uint32_t depth =
        message_bytes <= 16_KiB ? one_of({16U, 64U, 128U}) : one_of({1U, 4U, 8U, 8U, 32U, 128U});
    set("depth", depth);

    std::uint32_t distance = 1;
    if (has_hosts_) {
      draw_place(index);
    } else if (chance(0.25)) {
      distance = one_of({2U, 3U, 5U, 20U});
      const bool has_near_peer = qps > 1 && !profile_.is_bond && chance(0.4);
      set("distance", fmt::format("{}{}", has_near_peer ? "1, " : "", distance));
    }
    const bool sleeps = draw_waiting();
    if (is_bursty) {
      draw_bursts(message_bytes, message_bytes * qps * std::min(depth, 16U), distance);
    } else {
      if (depth >= 16 && chance(0.3)) set(one_of({"list", "signal_every"}), 8);
      if (!sleeps && !profile_.host.stalls && chance(0.1)) set_size("step", 4_KiB);
    }
    if (index > 1 && chance(0.15)) {
      set("managed", "no");
    } else if (has_weights_) {
      set("weight", one_of({1, 2, 3}));
    }
  }

  // Returns whether it sleeps.
  bool draw_waiting() {
    const bool sleeps = chance(0.25);
    if (sleeps) set("sleeps", "yes");
    if (!sleeps && chance(0.2)) set("poll_every", one_of({2, 5, 20, 50}), "us");
    return sleeps;
  }

  // Beside a steady tenant, long periods would make the run expensive.
  void draw_bursts(std::uint64_t message_bytes, std::uint64_t in_flight_bytes,
                   std::uint32_t distance) {
    const double wire_ns = spread_over(10_us, is_quiet_ ? 1500_us : 300_us);
    const auto messages = std::max<std::uint64_t>(
        static_cast<std::uint64_t>(wire_ns * port_bytes_per_ns()) / message_bytes, 1);
    set_size("transfer", messages * message_bytes);
    const double gap_us = std::round(spread_over(100, is_quiet_ ? 10'000 : 1500));
    set("gap", gap_us, "us");
    set("start", one_of({0, 1, 2, 3, 5, 7}), "%");

    // Roughly, with every neighbour sending and a slow turn-round for each queue-full.
    const auto bytes = static_cast<double>(messages * message_bytes);
    const double turns = std::ceil(bytes / static_cast<double>(in_flight_bytes));
    const double transfer_ns =
        bytes / port_bytes_per_ns() * bulk_tenants_ + turns * (2e3 * distance + 10e3);
    longest_period_ns_ = std::max(longest_period_ns_, transfer_ns + gap_us * 1_us);
  }

  void add_small(int index, double measured_ns) {
    if (!is_quiet_ && !has_hosts_ && chance(0.08)) {
      tenants_ += fmt::format("\n[tenant rate{}]\nkind = rate\n", index);
      return;
    }
    const bool is_sparse = chance(0.15);
    tenants_ +=
        fmt::format("\n[tenant {}{}]\nkind = latency\n", is_sparse ? "sparse" : "latency", index);
    set("opcode", one_of({"write", "write", "write", "write", "read", "send"}));
    set_size("message", one_of<std::uint64_t>({16, 16, 16, 256, 1_KiB, 4_KiB, 14_KiB}));
    const bool sends_several = chance(0.2);
    if (sends_several) {
      const int messages = one_of({4, 8});
      const bool on_one_qp = chance(0.5);
      set(on_one_qp ? "depth" : "qps", messages);
      if (on_one_qp) set("list", messages);
    }
    // About 200 to 2,000 samples: enough for a p99, and still cheap.
    const double samples = is_sparse ? spread_over(2, 10) : spread_over(250, 2000);
    const double gap_us = std::round(measured_ns / samples / 1_us);
    if (is_sparse || sends_several || is_quiet_ || chance(0.7))
      set("gap", std::max(gap_us, sends_several ? 50.0 : 0.0), "us");
    if (has_hosts_) {
      draw_place(bulk_tenants_ + index);
    } else if (chance(0.15)) {
      set("distance", one_of({2, 5}));
    }
    if (chance(0.1)) set("sleeps", "yes");
    // Luck would decide whether its p99 is one of its own stalls, with the shim or without.
    if (profile_.host.stalls) set("stalls", "no");
  }

  const std::uint64_t seed_;
  const bool has_hosts_;
  std::mt19937_64 random_;
  std::string profile_name_;
  nic::Profile profile_;
  bool is_quiet_ = false;  // no tenant is steady
  bool has_weights_ = false;
  int bulk_tenants_ = 0;
  int fabric_target_us_ = 0;
  double longest_period_ns_ = 0;
  std::string tenants_;
};

}  // namespace

Drawn draw_scenario(std::uint64_t seed, bool has_hosts) { return Draw(seed, has_hosts).scenario(); }

}  // namespace perf_shim::ab
