#include "perf_shim/runtime/tally.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

// By Unsplit.
constexpr std::array<Obstacle, unsplit_reasons> obstacles_to_splitting{{
    {"each piece of a SEND would consume a receive", "send smaller messages, or use WRITEs"},
    {"splitting a WRITE_WITH_IMM changes the receiver's byte_len",
     "PERF_SHIM_SPLIT_IMM=1, if the receiver does not read byte_len"},
    {"split_imm is no, so WRITE_WITH_IMM stays whole", "split_imm = auto"},
    {"NCCL matches by ID, so its receiver reads the byte_len of a WRITE_WITH_IMM",
     "unset NCCL_IB_RECEIVER_SIDE_MATCHING_SCHEME and NCCL_IB_RESILIENCY_PORT_FAILOVER"},
    {"libfabric or a plugin of NCCL's sends the WRITE_WITH_IMM, and may read its byte_len",
     "send smaller messages; for NCCL, NCCL_NET_PLUGIN=none"},
    {"the QP places data out of order, so an immediate could overtake the pieces before it",
     "NCCL_IB_OOO_RQ=0, or no MLX5DV_QP_CREATE_OOO_DP"},
    {"ibv_query_qp_data_in_order promised that a request's data lands in order",
     "wait for completions in place of a last byte, and do not ask"},
    {"other QPs held all the entries that the shim added to the CQ", "put fewer busy QPs on a CQ"},
    {"the progress thread could not have moved it, as beside a real-time thread",
     "post from a thread without a real-time policy"},
    {"the job leaves its UCX worker without progress for long, and only then could pieces follow",
     "call ucp_worker_progress while transfers run"},
    {"UCX copies it, or sends it as active messages", "lower UCX_ZCOPY_THRESH and UCX_RNDV_THRESH"},
    {"its QP is passed through", "use RC QPs; the log's passthrough events name any other cause"},
}};

// Less than this is over before a neighbour could act on a warning.
constexpr std::uint64_t least_bytes_for_warning = 1_MiB;
constexpr double least_part_for_warning = 0.4;

}  // namespace

void Tally::add(const Counters& counters, const Totals& totals, bool in_contention) {
  const std::lock_guard guard(mutex_);
  for (std::size_t index = 0; index < obstacles_to_splitting.size(); ++index) {
    const std::uint64_t bytes = counters.unsplit_bytes[index];
    if (bytes == 0 || counters_.unsplit_bytes[index] > 0) continue;
    const Obstacle& obstacle = obstacles_to_splitting[index];
    log_.write("unsplit", {{"reason", obstacle.reason}, {"fix", obstacle.fix}, {"bytes", bytes}});
  }
  counters_ += counters;
  totals_ += totals;
  if (counters.requests + counters.sub_requests + counters.unmanaged_requests > 0)
    has_news_ = has_progress_ = true;
  if (counters.misreported_requests > 0) {
    warn(
        {"split_imm is yes, but this job's receiver reads the byte_len of a WRITE_WITH_IMM, and "
         "splitting makes that wrong; to fix it: split_imm = auto"});
  }
  if (counters.neglected_workers > 0) {
    warn(
        {"transfers of this job are waiting for it to call ucp_worker_progress; if it never will: "
         "PERF_SHIM_UCX=no"});
  }
  if (!in_contention) return;
  contended_ += counters;
  const auto& by_reason = contended_.unsplit_bytes;
  const std::uint64_t bytes = std::reduce(by_reason.begin(), by_reason.end());
  const double part = static_cast<double>(bytes) / static_cast<double>(contended_.large_bytes + 1);
  if (bytes < least_bytes_for_warning || part < least_part_for_warning) return;
  const auto reason = std::ranges::max_element(by_reason) - by_reason.begin();
  warn_once("much of this job's bulk traffic",
            obstacles_to_splitting[static_cast<std::size_t>(reason)]);
}

void Tally::note_client(std::string_view name, std::string_view reason, bool splits_immediate) {
  const std::lock_guard guard(mutex_);
  if (!client_reasons_.insert(reason).second) return;
  log_.write("client", {{"client", name}, {"split_imm", splits_immediate}, {"reason", reason}});
}

void Tally::note_backend(std::string_view name) {
  const std::lock_guard guard(mutex_);
  backend_ = name;
}

void Tally::count_managed_qp() {
  const std::lock_guard guard(mutex_);
  ++managed_qps_;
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

void Tally::note_bypass(const Obstacle& obstacle) try {
  std::unique_lock guard(mutex_);
  if (!unmanaged_.try_emplace(std::string(obstacle.reason), Unmanaged{obstacle.fix}).second) return;
  has_news_ = true;
  log_.write("bypass", {{"reason", obstacle.reason}, {"fix", obstacle.fix}});
  warn_once("this job", obstacle);
  guard.unlock();
  add_to_board(board_directory_, no_port, {.bypasses = 1});
} catch (const std::bad_alloc&) {
  return;
}

void Tally::warn_once(std::string_view subject, const Obstacle& obstacle) {
  if (!obstacle.may_hide_bulk || std::exchange(has_warned_, true)) return;
  const bool has_fix = obstacle.fix != Obstacle{}.fix;
  warn({subject, " is not isolated: ", obstacle.reason, has_fix ? "; to fix it: " : "",
        has_fix ? obstacle.fix : ""});
}

void Tally::write_summary() {
  const std::lock_guard guard(mutex_);
  if (std::exchange(has_news_, false)) write_figures("summary", true);
}

void Tally::write_progress(bool is_last, std::int64_t now_ns) {
  if (!log_.is_on()) return;
  const std::lock_guard guard(mutex_);
  if (has_progress_ && (cadence_.is_due(now_ns) || is_last)) write_figures("progress", false);
}

void Tally::write_figures(std::string_view event, bool is_summary) try {
  has_progress_ = false;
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
  const std::uint64_t dropped_events = log_.dropped_events();
  const Fields fields{{"backend", backend_},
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
                      {"held_back_us", totals_.held_back_ns / 1_us},
                      {"paced_bytes", totals_.paced_bytes},
                      {"would_hold_back_us", totals_.would_hold_back_ns / 1_us},
                      {"would_pace_bytes", totals_.would_pace_bytes},
                      {"dropped_events", dropped_events}};
  is_summary ? log_.write_last(event, fields) : log_.write(event, fields);
} catch (const std::bad_alloc&) {
  return;
}

}  // namespace perf_shim
