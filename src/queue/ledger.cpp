#include "perf_shim/queue/ledger.hpp"

#include <algorithm>

namespace perf_shim {

inline void Ledger::retire_front(Retirement& retirement) {
  const Entry& entry = entries_.front();
  Account& account = accounts_[entry.direction];
  account.completed += entry.charged_bytes;
  // We did not expect this completion if its WR failed unsignalled.
  account.covered = std::max(account.covered, account.completed);
  retirement.timing.retired_bytes += entry.charged_bytes;
  retirement.extra_slots += entry.extra_slots;
  retirement.cq_entries += entry.extra_slots + (entry.takes_cq_entry ? 1U : 0U);
  if (entry.ends_request) request_has_failed_ = false;
  entries_.pop_front();
}

Ledger::Retirement Ledger::retire(ibv_wc& wc) {
  const auto position = static_cast<std::uint32_t>(wc.wr_id);
  if (wc.wr_id == gap_token() || !entries_.holds(position)) return {};
  const Entry& completed = entries_.at(position);
  const bool was_reported = request_has_failed_;
  Retirement retirement{.ended_position = completed.ended_position};
  // The entries before it were unsignalled and have succeeded.
  while (entries_.holds(position)) retire_front(retirement);

  wc.wr_id = completed.wr_id;
  if (wc.status != IBV_WC_SUCCESS) [[unlikely]] {
    // A request fails once, with the status of its first failed piece.
    retirement.is_visible = !completed.is_control && !was_reported;
    if (retirement.is_visible) request_has_failed_ = !completed.ends_request;
    return retirement;
  }
  retirement.is_visible = completed.is_visible;
  if (completed.split_bytes > 0) wc.byte_len = completed.split_bytes;
  const auto completed_bytes = static_cast<std::uint32_t>(accounts_[completed.direction].completed);
  retirement.timing = {completed.posted_ns, completed.held_ns,
                       completed_bytes - completed.completed_bytes, retirement.timing.retired_bytes,
                       completed.direction};
  return retirement;
}

Ledger::Retirement Ledger::retire_all() {
  Retirement retirement;
  while (!entries_.empty()) retire_front(retirement);
  request_has_failed_ = false;
  return retirement;
}

}  // namespace perf_shim
