#include "fair_share.hpp"

#include <algorithm>
#include <limits>
#include <random>

#include "emulator/random.hpp"

namespace perf_shim::ab {
namespace {

constexpr double endless = std::numeric_limits<double>::infinity();

// A tenant on the ideal port.
struct Fluid {
  Demand demand;
  double begins_ns = 0;  // its present or next transfer
  double left_bytes = 0;
  double bytes_per_ns = 0;
  double sent_bytes = 0;
  double sending_ns = 0;
  double longest_transfer_ns = 0;

  void begin_at(double time_ns) {
    begins_ns = time_ns;
    left_bytes = endless;
    if (demand.transfer_bytes > 0) left_bytes = demand.transfer_bytes;
  }

  [[nodiscard]] double next_change_ns(double now_ns) const {
    return begins_ns > now_ns ? begins_ns : now_ns + left_bytes / bytes_per_ns;
  }

  void send(double from_ns, double to_ns) {
    if (begins_ns > from_ns) return;
    const bool ends = next_change_ns(from_ns) <= to_ns;
    sending_ns += to_ns - from_ns;
    sent_bytes += bytes_per_ns * (to_ns - from_ns);
    left_bytes -= bytes_per_ns * (to_ns - from_ns);
    if (!ends) return;
    longest_transfer_ns = std::max(longest_transfer_ns, to_ns - begins_ns);
    begin_at(to_ns + demand.gap_ns);
  }
};

// Weighted max-min: those who want least for their weight are served first.
void divide(std::vector<Fluid>& fluids, bool is_inbound, double free_bytes_per_ns, double now_ns) {
  std::vector<Fluid*> senders;
  double weights = 0;
  for (Fluid& fluid : fluids) {
    if (fluid.demand.is_inbound != is_inbound || fluid.begins_ns > now_ns) continue;
    senders.push_back(&fluid);
    weights += fluid.demand.weight;
  }
  std::ranges::sort(senders, {}, [](const Fluid* fluid) {
    return fluid->demand.peak_bytes_per_ns / fluid->demand.weight;
  });
  for (Fluid* fluid : senders) {
    fluid->bytes_per_ns = std::min(fluid->demand.peak_bytes_per_ns,
                                   free_bytes_per_ns * fluid->demand.weight / weights);
    free_bytes_per_ns -= fluid->bytes_per_ns;
    weights -= fluid->demand.weight;
  }
}

void flow(std::vector<Fluid>& fluids, double port_bytes_per_ns, double duration_ns) {
  for (double now_ns = 0; now_ns < duration_ns;) {
    for (const bool is_inbound : {false, true})
      divide(fluids, is_inbound, port_bytes_per_ns, now_ns);
    double next_ns = duration_ns;
    for (const Fluid& fluid : fluids) next_ns = std::min(next_ns, fluid.next_change_ns(now_ns));
    for (Fluid& fluid : fluids) fluid.send(now_ns, next_ns);
    now_ns = next_ns;
  }
}

}  // namespace

std::vector<Stretch> fair_stretches(std::span<const Demand> demands, double port_bytes_per_ns,
                                    double duration_ns) {
  constexpr std::uint64_t runs = 16;
  std::vector<Stretch> stretches(demands.size());
  for (std::uint64_t run = 0; run < runs; ++run) {
    std::mt19937_64 random(run);
    std::vector<Fluid> fluids;
    for (const Demand& demand : demands) {
      const double period_ns = demand.transfer_bytes / demand.peak_bytes_per_ns + demand.gap_ns;
      fluids.emplace_back(Fluid{demand}).begin_at(nic::draw_between(random, 0, period_ns));
    }
    flow(fluids, port_bytes_per_ns, duration_ns);
    for (std::size_t index = 0; index < fluids.size(); ++index) {
      const Fluid& fluid = fluids[index];
      if (fluid.sent_bytes == 0) continue;
      const double peak = fluid.demand.peak_bytes_per_ns;
      Stretch& stretch = stretches[index];
      stretch.mean = std::max(stretch.mean, fluid.sending_ns * peak / fluid.sent_bytes);
      stretch.worst = std::max(stretch.worst, stretch.mean);
      if (fluid.demand.transfer_bytes == 0) continue;
      stretch.worst =
          std::max(stretch.worst, fluid.longest_transfer_ns * peak / fluid.demand.transfer_bytes);
    }
  }
  return stretches;
}

}  // namespace perf_shim::ab
