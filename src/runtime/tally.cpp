#include "perf_shim/runtime/tally.hpp"

#include <vector>

#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

// By Unsplit.
constexpr std::array<Obstacle, 4> obstacles_to_splitting{{
    {"each piece of a SEND would consume a receive", "send smaller messages, or use WRITEs"},
    {"splitting a WRITE_WITH_IMM changes the receiver's byte_len",
     "PERF_SHIM_SPLIT_IMM=1, or perf-shim run --profile nccl"},
    {"the QP places data out of order", "NCCL_IB_OOO_RQ=0, or no MLX5DV_QP_CREATE_OOO_DP"},
    {"other QPs held all the entries that the shim added to the CQ", "put fewer busy QPs on a CQ"},
}};

}  // namespace

void Tally::add(const Counters& counters) {
  const std::lock_guard guard(mutex_);
  for (std::size_t index = 0; index < obstacles_to_splitting.size(); ++index) {
    const std::uint64_t bytes = counters.unsplit_bytes[index];
    if (bytes == 0 || counters_.unsplit_bytes[index] > 0) continue;
    const Obstacle& obstacle = obstacles_to_splitting[index];
    log_.write("unsplit", {{"reason", obstacle.reason}, {"fix", obstacle.fix}, {"bytes", bytes}});
  }
  counters_ += counters;
  has_news_ |= counters.requests + counters.sub_requests + counters.unmanaged_requests > 0;
}

void Tally::count_managed_qp(std::string_view backend) {
  const std::lock_guard guard(mutex_);
  ++managed_qps_;
  backend_ = backend_ == "none" || backend_ == backend ? backend : "mixed";
  has_news_ = true;
}

void Tally::count_unmanaged_qp(std::string_view device, const Obstacle& obstacle,
                               bool was_managed) try {
  const std::lock_guard guard(mutex_);
  managed_qps_ -= static_cast<std::uint64_t>(was_managed);
  has_news_ = true;
  Unmanaged& unmanaged = unmanaged_[std::string(obstacle.reason)];
  if (unmanaged.qps++ > 0) return;
  unmanaged.fix = obstacle.fix;
  log_.write("passthrough",
             {{"device", device}, {"reason", obstacle.reason}, {"fix", obstacle.fix}});
  warn_once("a QP on " + std::string(device), obstacle);
} catch (const std::bad_alloc&) {
  return;
}

void Tally::note_bypass(std::string_view reason, std::string_view fix) try {
  const std::lock_guard guard(mutex_);
  if (!unmanaged_.try_emplace(std::string(reason), Unmanaged{std::string(fix)}).second) return;
  has_news_ = true;
  log_.write("bypass", {{"reason", reason}, {"fix", fix}});
  warn_once("this job", {reason, fix});
} catch (const std::bad_alloc&) {
  return;
}

void Tally::warn_once(std::string_view subject, const Obstacle& obstacle) {
  if (!obstacle.may_hide_bulk || std::exchange(has_warned_, true)) return;
  const bool has_fix = obstacle.fix != Obstacle{}.fix;
  warn({subject, " is not isolated: ", obstacle.reason, has_fix ? "; to fix it: " : "",
        has_fix ? obstacle.fix : ""});
}

void Tally::write_summary() try {
  const std::lock_guard guard(mutex_);
  if (!std::exchange(has_news_, false)) return;
  std::vector<std::vector<Field>> unmanaged;
  std::uint64_t unmanaged_qps = 0;
  for (const auto& [reason, kind] : unmanaged_) {
    unmanaged.push_back({{"reason", reason}, {"fix", kind.fix}, {"qps", kind.qps}});
    unmanaged_qps += kind.qps;
  }
  std::vector<std::vector<Field>> unsplit;
  std::uint64_t unsplit_bytes = 0;
  for (std::size_t index = 0; index < obstacles_to_splitting.size(); ++index) {
    const Obstacle& obstacle = obstacles_to_splitting[index];
    const std::uint64_t bytes = counters_.unsplit_bytes[index];
    if (bytes == 0) continue;
    unsplit.push_back({{"reason", obstacle.reason}, {"fix", obstacle.fix}, {"bytes", bytes}});
    unsplit_bytes += bytes;
  }
  log_.write_last("summary", {{"backend", backend_},
                              {"requests", counters_.requests},
                              {"split_requests", counters_.split_requests},
                              {"sub_requests", counters_.sub_requests},
                              {"unscheduled_requests", counters_.unscheduled_requests},
                              {"waits", counters_.waits},
                              {"enables", counters_.enables},
                              {"pauses", counters_.pauses},
                              {"resumes", counters_.resumes},
                              {"stalls", counters_.stalls},
                              {"managed_qps", managed_qps_},
                              {"unmanaged_qps", unmanaged_qps},
                              {"unmanaged_requests", counters_.unmanaged_requests},
                              {"unmanaged_bytes", counters_.unmanaged_bytes},
                              {"unmanaged", unmanaged},
                              {"unsplit_bytes", unsplit_bytes},
                              {"unsplit", unsplit},
                              {"dropped_events", log_.dropped_events()}});
} catch (const std::bad_alloc&) {
  return;
}

}  // namespace perf_shim
