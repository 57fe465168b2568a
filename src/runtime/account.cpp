#include "perf_shim/runtime/account.hpp"

#include <algorithm>
#include <numeric>

#include "perf_shim/host/board.hpp"

namespace perf_shim {

Totals Account::count(const Port::Report& report, const PerDirection<Directive>& directives,
                      bool observed, std::int64_t now_ns) {
  // A longer gap is one in which the process was stopped.
  const std::int64_t elapsed_ns =
      std::min(now_ns - std::exchange(counted_ns_, now_ns), Board::record_lifetime_ns);
  const auto& unsplit = report.counters.unsplit_bytes;
  Totals totals{.unsplit_bytes = std::reduce(unsplit.begin(), unsplit.end()),
                .unmanaged_bytes = report.counters.unmanaged_bytes};
  for (const Direction direction : directions) {
    const Traffic& sent = report.traffic[direction];
    const Directive& directive = directives[direction];
    const std::uint64_t packets = std::max(sent.large_bytes / link_.mtu_bytes, sent.large_requests);
    totals.wire_bytes[direction] =
        sent.small_wire_bytes() + sent.large_bytes + packets * packet_overhead_bytes;

    const std::uint64_t bytes = sent.large_bytes - report.unmanaged[direction].large_bytes;
    const double allowed_bytes = directive.cap_bytes_per_ns * static_cast<double>(elapsed_ns);
    const bool is_capped = observed
                               ? allowed_bytes > 0 && static_cast<double>(bytes) > allowed_bytes
                               : report.schedulers[direction].was_capped;
    const bool had_work = bytes > 0 || report.schedulers[direction].was_hungry;
    if (!is_capped && !(had_work && is_paced(directive.regime))) continue;
    (observed ? totals.would_hold_back_ns : totals.held_back_ns) =
        static_cast<std::uint64_t>(elapsed_ns);
    (observed ? totals.would_pace_bytes : totals.paced_bytes) += bytes;
  }
  return totals;
}

void Account::deposit(const Totals& more, const std::string& board_directory, bool is_last,
                      std::int64_t now_ns) {
  owed_ += more;
  if (deposited_ns_ == 0) deposited_ns_ = now_ns;
  if (owed_.is_zero() || (!is_last && now_ns - deposited_ns_ < Board::heartbeat_ns / 2)) return;
  deposited_ns_ = now_ns;
  if (add_to_board(board_directory, port_, owed_)) owed_ = {};
}

}  // namespace perf_shim
