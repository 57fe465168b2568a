// What can be measured here of the costs in the timing model, as flags of `perf-shim ab`.
#include <fmt/core.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>

#include "doctor.hpp"
#include "perf_shim/backend/mlx5/raw_queue.hpp"
#include "perf_shim/backend/provider.hpp"
#include "tool/ab/model_flags.hpp"
#include "tool/ab/spread.hpp"

namespace perf_shim::cli {
namespace {

template <class Measure>
double median_of(std::size_t count, Measure measure) {
  std::vector<double> samples(count);
  std::ranges::generate(samples, measure);
  return spread_of(samples, std::identity()).median;
}

// From another thread's event until a sleeper runs.
double wake_up_ns() {
  constexpr std::size_t events = 101;
  constexpr std::int64_t time_to_fall_asleep_ns = 200_us;
  const Descriptor bell(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
  std::atomic<std::int64_t> rung_ns = 0;
  const std::jthread ringer([&](const std::stop_token& stop) {
    for (sleep_for(time_to_fall_asleep_ns); !stop.stop_requested();
         sleep_for(time_to_fall_asleep_ns)) {
      rung_ns = monotonic_ns();
      eventfd_write(bell.get(), 1);
    }
  });
  return median_of(events, [&] {
    std::array ready{pollfd{bell.get(), POLLIN, 0}};
    wait_for(ready, 1_s);
    const std::int64_t since_ns = rung_ns;
    const auto late_ns = static_cast<double>(monotonic_ns() - since_ns);
    eventfd_t count = 0;
    eventfd_read(bell.get(), &count);
    return late_ns;
  });
}

// Whether a thread that spins is stopped at least half as often as `--stalls` does it.
bool has_stalls() {
  constexpr std::int64_t watch_ns = 20_ms;
  std::int64_t stalls = 0;
  const std::int64_t start_ns = monotonic_ns();
  for (std::int64_t now_ns = start_ns; now_ns < start_ns + watch_ns;) {
    const std::int64_t before_ns = std::exchange(now_ns, monotonic_ns());
    if (now_ns - before_ns >= 20_us) ++stalls;
  }
  return stalls >= watch_ns / 2_ms;
}

// NOPs in one post give the time of an instruction. Posted one by one, each also pays a doorbell.
void time_posts(ibv_context* context, nic::HostProfile& host) {
  constexpr std::uint32_t rounds = 15;
  constexpr std::uint32_t wqes = 128;
  const auto pd = own(real_verbs().alloc_pd(context), "cannot allocate a PD");
  // Unsignalled WQEs never free their slots.
  const mlx5::Loopback queue(pd.get(), 0, 2 * rounds * wqes);
  const mlx5::RawPoster poster(queue.qp());
  const std::array nop{mlx5::nop_wqe(queue.number(), 0)};
  const auto time_ns = [&](std::uint32_t posts) {
    return median_of(rounds, [&] {
      const std::int64_t start_ns = monotonic_ns();
      for (std::uint32_t post = 0; post < posts; ++post)
        checked(-(errno = poster.post(nop, 0, wqes / posts)), "cannot post");
      return static_cast<double>(monotonic_ns() - start_ns);
    });
  };
  const double together_ns = time_ns(1);
  const double post_ns = (time_ns(wqes) - together_ns) / (wqes - 1);
  host.cpu_factor =
      (together_ns - post_ns) / nic::HostProfile().time_ns(wqes * nic::stock_costs.wait);
  host.doorbell_cpu_ns = post_ns - host.time_ns(nic::stock_costs.post);
}

nic::Variant variant_of(const BackendSelector::Verdict& verdict) {
  using enum nic::Variant;
  if (verdict.shares_doorbell) return needs_shared_doorbell;
  if (!verdict.capabilities.wait) return refuses;
  if (!verdict.capabilities.enable) return no_enable;
  return verdict.capabilities.create_flags != 0 ? needs_cross_channel : works;
}

// The nearest by ratio. Empty if the port does not say.
std::string profile_flag(double gbps) {
  if (gbps <= 0) return "";
  const auto* nearest = std::ranges::min_element(nic::profile_names, {}, [&](const auto& entry) {
    return std::abs(std::log(entry.second.link_gbps / gbps));
  });
  return fmt::format("--profile {} ", nearest->first);
}

// A flag is named even if it has its default, so that the line shows what was measured.
std::string flags_for(const nic::Profile& profile, const std::vector<std::string_view>& measured) {
  std::string text;
  for (const ModelFlag& flag : model_flags()) {
    if (std::ranges::count(measured, flag.name) == 0) continue;
    const double value = std::clamp(flag.value_in(profile), flag.least, flag.most);
    const double in_three_digits = std::stod(fmt::format("{:.3g}", value));
    text +=
        fmt::format("{}{} {}", text.empty() ? "" : " ", flag.name, flag.text_of(in_three_digits));
  }
  return text + (profile.host.stalls ? " --stalls" : "");
}

Finding flags_finding(const std::string& flags) { return {Finding::Status::ok, "ab flags", flags}; }

const nic::Profile& measured_host() {
  static const nic::Profile profile{.host = {.wake_up_ns = wake_up_ns(), .stalls = has_stalls()}};
  return profile;
}

}  // namespace

Finding host_costs() { return flags_finding(flags_for(measured_host(), {"--wake-up"})); }

Finding device_costs(ibv_context* context, const BackendSelector::Verdict& verdict) {
  nic::Profile profile = measured_host();
  std::vector<std::string_view> measured{"--wake-up"};
  // Only where the self-test has shown that raw NOPs are safe.
  const bool was_tested = !verdict.capabilities.passed_steps.empty();
  try {
    if (was_tested) {
      time_posts(context, profile.host);
      measured.insert(measured.end(), {"--cpu-factor", "--doorbell"});
    }
  } catch (const std::runtime_error&) {
    // The queue counts toward the locked memory. The other flags still hold.
  }
  profile.wait_ns = verdict.capabilities.times.wait_ns;
  if (verdict.capabilities.wait) measured.emplace_back("--wait-cost");
  std::string flags =
      profile_flag(link_gbps(query_port(context, 1))) + flags_for(profile, measured);
  // With the software back end chosen by hand, nothing is known of WAIT.
  if (was_tested || !verdict.capabilities.failure.empty())
    flags += fmt::format(" --variant {}", variant_name(variant_of(verdict)));
  return flags_finding(flags);
}

}  // namespace perf_shim::cli
