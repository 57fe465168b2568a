#include "recorder.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <numeric>

namespace perf_shim::ab {
namespace {

constexpr std::size_t max_samples = 1U << 24U;

nic::Usage read_usage(const Ticket& ticket) {
  if (ticket.device.empty()) return perf_shim_nic_usage();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return {(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1_s +
              (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1_us,
          static_cast<std::uint64_t>(usage.ru_nvcsw)};
}

double quantile(const std::vector<float>& sorted, double part) {
  return sorted[static_cast<std::size_t>(part * static_cast<double>(sorted.size()))];
}

}  // namespace

Recorder::Recorder(const Ticket& ticket, std::int64_t start_ns)
    : ticket_(ticket),
      start_ns_(start_ns),
      measured_from_ns_(start_ns + std::llround(measured_from(ticket.tenant, ticket.warm_up) *
                                                static_cast<double>(ticket.duration_ns))) {
  figures_.timeline_gbps.resize(timeline_steps);
  figures_.timeline_worst_us.resize(timeline_steps);
}

void Recorder::note_time(std::int64_t now_ns) {
  if (first_usage_ || now_ns < measured_from_ns_) return;
  first_usage_ = read_usage(ticket_);
  first_usage_ns_ = now_ns;
}

void Recorder::record(std::int64_t posted_ns, std::int64_t completed_ns) {
  const double latency_us = static_cast<double>(completed_ns - posted_ns) / 1_us;
  const double step_ns = static_cast<double>(ticket_.duration_ns) / timeline_steps;
  const auto step =
      static_cast<std::size_t>(static_cast<double>(completed_ns - start_ns_) / step_ns);
  if (step >= timeline_steps) return;
  figures_.timeline_gbps[step] +=
      static_cast<double>(requests_per_completion(ticket_.tenant) * ticket_.tenant.message_bytes) *
      8 / step_ns;
  figures_.timeline_worst_us[step] = std::max(figures_.timeline_worst_us[step], latency_us);
  if (completed_ns < measured_from_ns_) return;
  ++measured_completions_;
  if (latencies_us_.size() < max_samples) latencies_us_.push_back(static_cast<float>(latency_us));
}

void Recorder::record_transfer(std::int64_t begun_ns, std::int64_t ended_ns) {
  if (ended_ns < measured_from_ns_ || transfers_us_.size() == max_samples) return;
  transfers_us_.push_back(static_cast<float>(ended_ns - begun_ns) / 1_us);
}

Figures Recorder::finish(std::int64_t now_ns) {
  const auto elapsed_ns =
      static_cast<double>(std::max<std::int64_t>(now_ns - measured_from_ns_, 1));
  const auto messages =
      static_cast<double>(measured_completions_ * requests_per_completion(ticket_.tenant));
  figures_.mops = messages / elapsed_ns * 1e3;
  figures_.gbps = messages * static_cast<double>(ticket_.tenant.message_bytes) * 8 / elapsed_ns;
  if (first_usage_ && now_ns > first_usage_ns_) {
    const nic::Usage usage = read_usage(ticket_);
    const auto usage_ns = static_cast<double>(now_ns - first_usage_ns_);
    figures_.cpu_cores = static_cast<double>(usage.cpu_ns - first_usage_->cpu_ns) / usage_ns;
    figures_.wakeups_per_second =
        static_cast<double>(usage.wakeups - first_usage_->wakeups) / usage_ns * 1_s;
  }
  if (!transfers_us_.empty()) {
    std::ranges::sort(transfers_us_);
    figures_.transfer_mean_us = std::accumulate(transfers_us_.begin(), transfers_us_.end(), 0.0) /
                                static_cast<double>(transfers_us_.size());
    figures_.transfer_p50_us = quantile(transfers_us_, 0.5);
    figures_.transfer_p99_us = quantile(transfers_us_, 0.99);
  }
  if (latencies_us_.empty()) return figures_;

  std::ranges::sort(latencies_us_);
  figures_.p50_us = quantile(latencies_us_, 0.5);
  figures_.p99_us = quantile(latencies_us_, 0.99);
  figures_.p999_us = quantile(latencies_us_, 0.999);
  for (const double part : {0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98,
                            0.99, 0.995, 0.998, 0.999, 0.9995, 0.9999}) {
    figures_.latency_quantiles.emplace_back(part, quantile(latencies_us_, part));
  }
  return figures_;
}

}  // namespace perf_shim::ab
