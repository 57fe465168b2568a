// The model without the shim, against published measurements of a 100 Gb/s ConnectX: the saved
// outputs of parser2.0.ipynb in github.com/mingman514/PeRF_script, commit 80072c1.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cases.hpp"

namespace perf_shim::ab {
namespace {

struct ByQpCount {
  std::uint32_t qps;
  double single_gbps, multi_gbps;      // bulk against bulk
  double bulk_gbps, beside_bulk_mops;  // bulk against message rate
  double single_mops, multi_mops;      // message rate against message rate
  double mops, beside_rate_us, beside_rate_p99_us;
  double beside_bulk_us, beside_bulk_p99_us;
};
constexpr std::array<ByQpCount, 4> by_qp_count{{
    {1, 49.02, 49.01, 94.83, 3.54, 13.24, 13.24, 13.82, 0.94, 1.14, 6.20, 6.39},
    {2, 32.68, 65.35, 92.35, 6.27, 13.71, 27.37, 27.39, 0.92, 1.13, 6.34, 6.56},
    {4, 19.61, 78.42, 87.81, 11.42, 13.32, 53.47, 53.59, 0.93, 1.12, 6.67, 6.90},
    {8, 10.89, 87.14, 80.02, 20.15, 12.33, 97.29, 102.35, 1.00, 1.21, 6.70, 6.94},
}};

constexpr std::array<std::uint32_t, 3> published_mtus{1024, 2048, 4096};
struct BySize {
  std::uint64_t bytes;             // of the background's messages
  std::array<double, 3> mops, us;  // at each MTU
};
constexpr std::array<BySize, 8> by_size{{
    {256, {13.42, 13.58, 13.48}, {0.94, 0.95, 0.95}},
    {512, {13.12, 13.28, 13.13}, {0.95, 0.95, 0.94}},
    {1_KiB, {10.57, 10.51, 10.55}, {2.84, 2.82, 2.83}},
    {2_KiB, {8.95, 5.78, 5.79}, {4.28, 5.41, 5.42}},
    {4_KiB, {8.64, 5.68, 3.50}, {4.37, 5.34, 6.22}},
    {16_KiB, {8.70, 5.69, 3.49}, {4.36, 5.33, 6.20}},
    {1_MiB, {8.67, 5.67, 3.52}, {4.36, 5.35, 6.20}},
    {1_GiB, {8.66, 5.66, 3.53}, {4.37, 5.36, 6.20}},
}};

struct ByOpcode {
  Opcode opcode;
  double alone_us, beside_bulk_us, alone_p99_us, beside_bulk_p99_us;
  double alone_mops, beside_bulk_mops;
  double alone_gbps, beside_rate_gbps, beside_latency_gbps;
};
constexpr ByOpcode published_writes{Opcode::write, 1.00, 6.20,  1.19,  6.40,
                                    13.93,         3.53, 98.04, 94.87, 97.90};
constexpr ByOpcode published_sends{Opcode::send, 1.02, 6.25,  1.24,  6.59,
                                   13.93,        3.52, 98.04, 95.32, 97.91};
constexpr ByOpcode published_reads{Opcode::read, 1.98, 12.38, 2.29,  12.72,
                                   6.88,         1.34, 98.04, 96.97, 97.97};

// The published script, test0.sh, posts up to 1 KiB in lists.
Tenant background_of(std::uint64_t bytes) {
  Tenant background = bulk("bulk", 1, bytes);
  if (bytes <= 1_KiB) background.list = 32;
  return background;
}

class Errors {
 public:
  Errors(const Bench& bench, double most_percent) : bench_(bench), most_percent_(most_percent) {}

  void against_opcode(const ByOpcode& published) {
    opcode_ = published.opcode;
    latency_rows("alone", {}, published.alone_us, published.alone_p99_us);
    Outcome outcome = latency_rows("beside bulk", {bulk()}, published.beside_bulk_us,
                                   published.beside_bulk_p99_us);
    row("  and bulk, Gb/s", published.beside_latency_gbps, outcome[1].gbps);
    row("message rate alone, M/s", published.alone_mops, measure(rate())[0].mops);
    outcome = measure(rate(), {bulk()});
    row("message rate beside bulk, M/s", published.beside_bulk_mops, outcome[0].mops);
    row("  and bulk, Gb/s", published.beside_rate_gbps, outcome[1].gbps);
    row("bulk alone, Gb/s", published.alone_gbps, measure(bulk())[0].gbps);
  }

  void against_sizes(std::size_t mtu, std::span<const BySize> sizes) {
    bench_.plan.profile.mtu_bytes = published_mtus.at(mtu);
    for (const BySize& published : sizes) {
      const Tenant background = background_of(published.bytes);
      const std::string name = fmt::format("beside {} B", published.bytes);
      latency_rows(name, {background}, published.us.at(mtu));
      row("message rate " + name + ", M/s", published.mops.at(mtu),
          measure(rate(), {background})[0].mops);
    }
  }

  // The published runs had a thread for each QP; here each has a process.
  void against_qps(const ByQpCount& published) {
    const std::string count = std::to_string(published.qps);
    const std::vector streams(published.qps, rate());
    const Tenant hog = bulk("hog", published.qps);

    Outcome outcome = measure(bulk(), {hog});
    row("bulk beside " + count + " bulk, Gb/s", published.single_gbps, outcome[0].gbps);
    row("  and theirs", published.multi_gbps, outcome[1].gbps);
    outcome = measure(bulk(), streams);
    row("bulk beside " + count + " message rate, Gb/s", published.bulk_gbps, outcome[0].gbps);
    row("  and theirs, M/s", published.beside_bulk_mops, mops_after_first(outcome));
    outcome = measure(rate(), streams);
    row("message rate beside " + count + " more, M/s", published.single_mops, outcome[0].mops);
    row("  and theirs", published.multi_mops, mops_after_first(outcome));
    outcome = latency_rows("beside " + count + " message rate", streams, published.beside_rate_us,
                           published.beside_rate_p99_us);
    row("  and theirs, M/s", published.mops, mops_after_first(outcome));
    latency_rows("beside " + count + " bulk", {hog}, published.beside_bulk_us,
                 published.beside_bulk_p99_us);
  }

  // Of the rows since the last summary.
  void summarise(const std::string& name) {
    std::ranges::sort(errors_);
    bench_.table.row(
        fmt::format("== {}: {} figures", name, errors_.size()),
        {percent("median error", errors_[errors_.size() / 2]), percent("worst", errors_.back())});
    errors_.clear();
  }

 private:
  [[nodiscard]] Outcome measure(const Tenant& first, std::vector<Tenant> tenants = {}) const {
    tenants.insert(tenants.begin(), first);
    for (Tenant& tenant : tenants) tenant.opcode = opcode_;
    return bench_.run(Treatment::none,
                      {.modelled_duration_ns = 3_ms, .warm_up = 0.2, .tenants = tenants});
  }

  static double mops_after_first(const Outcome& outcome) {
    double total = 0;
    for (const Figures& tenant : std::span(outcome).subspan(1)) total += tenant.mops;
    return total;
  }

  void row(const std::string& name, double published, double modelled) {
    const double error = modelled / published - 1;
    errors_.push_back(std::abs(error));
    bench_.table.row(name, {{"published", published, "", 2},
                            {"modelled", modelled, "", 2},
                            percent("error", error).within(-most_percent_, most_percent_)});
  }

  // perftest halves the round trip, but for a READ. The published centre is a mean, ours a median.
  Outcome latency_rows(const std::string& name, const std::vector<Tenant>& others,
                       double typical_us, double p99_us = 0) {
    const double part = opcode_ == Opcode::read ? 1 : 0.5;
    Outcome outcome = measure(latency(), others);
    row("latency " + name + ", us", typical_us, outcome[0].p50_us * part);
    if (p99_us > 0) row("latency " + name + ", p99 us", p99_us, outcome[0].p99_us * part);
    return outcome;
  }

  Bench bench_;
  const double most_percent_;
  Opcode opcode_ = Opcode::write;
  std::vector<double> errors_;
};

constexpr std::size_t first_fitted_size = 4;

void calibration(Bench& bench) {
  Errors errors(bench, 20);
  errors.against_opcode(published_writes);
  errors.against_sizes(2, std::span(by_size).subspan(first_fitted_size));
  for (const ByQpCount& published : by_qp_count) errors.against_qps(published);
  errors.summarise("WRITEs at MTU 4096");
}

// The rows that the fit did not use. They have no target, so that nothing is ever fitted to them.
void validation(Bench& bench) {
  Errors errors(bench, Reading::unbounded);
  errors.against_sizes(0, by_size);
  errors.summarise("MTU 1024");
  errors.against_sizes(1, by_size);
  errors.summarise("MTU 2048");
  errors.against_sizes(2, std::span(by_size).first(first_fitted_size));
  errors.summarise("256 B to 2 KiB at MTU 4096");
  errors.against_opcode(published_reads);
  errors.summarise("READs");
  errors.against_opcode(published_sends);
  errors.summarise("SENDs");

  // The default host is too slow to fill the link with single posts of 2 KiB.
  Errors on_fast_host(bench.on("--doorbell 0"), Reading::unbounded);
  on_fast_host.against_sizes(2, std::span(by_size).subspan(first_fitted_size - 1, 1));
  on_fast_host.summarise("2 KiB with --doorbell 0");
}

}  // namespace

Cases calibration_cases() { return {{"calibration", calibration}, {"validation", validation}}; }

}  // namespace perf_shim::ab
