// The model without the shim, against published measurements of a 100 Gb/s ConnectX: the saved
// outputs of parser2.0.ipynb in github.com/mingman514/PeRF_script, commit 80072c1.
#include <cmath>
#include <cstdio>

#include "cases.hpp"

namespace perf_shim::ab {
namespace {

class Calibration {
 public:
  int run() {
    std::printf("Calibration: modelled, without the shim (WRITE, MTU 4096; target: within 20%%)\n");
    std::printf("  %-44s %9s %9s %7s\n", "", "published", "modelled", "error");
    latency_row("alone", {}, 1.00, 1.19);
    row("message rate alone, M/s", 13.93, measure({rate()})[0].mops);
    row("bulk alone, Gb/s", 98.04, measure({bulk()})[0].gbps);
    against_size("4 KiB", 4_KiB, 6.22, 3.50);
    against_size("16 KiB", 16_KiB, 6.20, 3.49);
    against_size("1 MiB", 1_MiB, 6.20, 3.52);
    against_size("1 GiB", 1_GiB, 6.20, 3.53);
    for (const Published& published : by_qp_count) against_qps(published);
    return missed_;
  }

 private:
  struct Published {
    std::uint32_t qps;
    double single_gbps, multi_gbps;      // bulk against bulk
    double bulk_gbps, beside_bulk_mops;  // bulk against message rate
    double single_mops, multi_mops;      // message rate against message rate
    double mops, beside_rate_us, beside_rate_p99_us;
    double beside_bulk_us, beside_bulk_p99_us;
  };
  static constexpr std::array<Published, 4> by_qp_count{{
      {1, 49.02, 49.01, 94.83, 3.54, 13.24, 13.24, 13.82, 0.94, 1.14, 6.20, 6.39},
      {2, 32.68, 65.35, 92.35, 6.27, 13.71, 27.37, 27.39, 0.92, 1.13, 6.34, 6.56},
      {4, 19.61, 78.42, 87.81, 11.42, 13.32, 53.47, 53.59, 0.93, 1.12, 6.67, 6.90},
      {8, 10.89, 87.14, 80.02, 20.15, 12.33, 97.29, 102.35, 1.00, 1.21, 6.70, 6.94},
  }};

  static std::vector<Figures> measure(std::vector<Tenant> first,
                                      const std::vector<Tenant>& others = {}) {
    first.insert(first.end(), others.begin(), others.end());
    return ab::run({.modelled_duration_ns = 6_ms, .warm_up = 0.2, .tenants = std::move(first)}, {})
        .tenants;
  }

  static double total_mops_after_first(const std::vector<Figures>& figures) {
    double total = 0;
    for (const Figures& tenant : std::span(figures).subspan(1)) total += tenant.mops;
    return total;
  }

  void row(const std::string& name, double published, double modelled) {
    const double error = 100 * (modelled / published - 1);
    const bool met = std::abs(error) <= 20;
    missed_ += met ? 0 : 1;
    std::printf("  %-44s %9.2f %9.2f %+6.1f%%%s\n", name.c_str(), published, modelled, error,
                met ? "" : "  MISSED");
    std::fflush(stdout);
  }

  // perftest reports half of the round trip. The published centre is a mean, and ours a median.
  std::vector<Figures> latency_row(const std::string& name, const std::vector<Tenant>& others,
                                   double typical_us, double p99_us = 0) {
    auto figures = measure({latency()}, others);
    row("latency " + name + ", us", typical_us, figures[0].p50_us / 2);
    if (p99_us > 0) row("latency " + name + ", p99 us", p99_us, figures[0].p99_us / 2);
    return figures;
  }

  void against_size(const std::string& name, std::uint64_t bytes, double latency_us, double mops) {
    latency_row("beside " + name, {bulk("bulk", 1, bytes)}, latency_us);
    row("message rate beside " + name + ", M/s", mops,
        measure({rate(), bulk("bulk", 1, bytes)})[0].mops);
  }

  // The published runs had a thread for each QP; here each has a process.
  void against_qps(const Published& published) {
    const std::string count = std::to_string(published.qps);
    const std::vector streams(published.qps, rate());
    const Tenant hog = bulk("hog", published.qps);

    auto figures = measure({bulk(), hog});
    row("bulk beside " + count + " bulk, Gb/s", published.single_gbps, figures[0].gbps);
    row("  and theirs", published.multi_gbps, figures[1].gbps);
    figures = measure({bulk()}, streams);
    row("bulk beside " + count + " message rate, Gb/s", published.bulk_gbps, figures[0].gbps);
    row("  and theirs, M/s", published.beside_bulk_mops, total_mops_after_first(figures));
    figures = measure({rate()}, streams);
    row("message rate beside " + count + " more, M/s", published.single_mops, figures[0].mops);
    row("  and theirs", published.multi_mops, total_mops_after_first(figures));
    figures = latency_row("beside " + count + " message rate", streams, published.beside_rate_us,
                          published.beside_rate_p99_us);
    row("  and theirs, M/s", published.mops, total_mops_after_first(figures));
    latency_row("beside " + count + " bulk", {hog}, published.beside_bulk_us,
                published.beside_bulk_p99_us);
  }

  int missed_ = 0;
};

}  // namespace

int report_calibration() { return Calibration().run(); }

}  // namespace perf_shim::ab
