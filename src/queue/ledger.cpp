#include "perf_shim/queue/ledger.hpp"

#include <algorithm>

namespace perf_shim {

Ledger::Entry Ledger::undo() {
  const Entry entry = entries_.back();
  entries_.pop_back();
  Account& account = accounts_[entry.direction];
  account.posted -= entry.charged_bytes;
  if (has_signal_ && !entries_.holds(last_signal_)) {
    // Which earlier WR was signalled is forgotten; assuming none is safe.
    has_signal_ = false;
    for (Account& each : accounts_.values) each.covered = each.completed;
  }
  return entry;
}

Ledger::Retirement Ledger::retire(ibv_wc& wc) {
  const auto position = static_cast<std::uint32_t>(wc.wr_id);
  Retirement retirement{.entry = entries_.at(position)};
  const Entry& completed = retirement.entry;
  const bool already_reported = request_has_failed_;

  // The entries before it were unsignalled and have succeeded.
  while (entries_.holds(position)) {
    const Entry& entry = entries_.front();
    accounts_[entry.direction].completed += entry.charged_bytes;
    retirement.charged_bytes += entry.charged_bytes;
    retirement.extras += static_cast<std::uint32_t>(entry.extra);
    if (entry.ends_request && !std::exchange(request_has_failed_, false)) ++retired_requests_;
    entries_.pop_front();
  }
  has_signal_ = has_signal_ && entries_.holds(last_signal_);
  // We did not expect this completion if its WR failed unsignalled, or came before an undo().
  for (Account& account : accounts_.values) {
    account.covered = std::max(account.covered, account.completed);
  }

  wc.wr_id = completed.wr_id;
  if (wc.status == IBV_WC_SUCCESS) [[likely]] {
    retirement.visible = completed.visible;
    if (completed.split_bytes > 0) wc.byte_len = completed.split_bytes;
    return retirement;
  }

  // A request fails once, with the status of its first failed piece.
  retirement.visible = !completed.control && !already_reported;
  if (retirement.visible && !completed.ends_request) {
    request_has_failed_ = true;
    ++retired_requests_;
  }
  return retirement;
}

std::uint32_t Ledger::clear() {
  std::uint32_t extras = 0;
  for (; !entries_.empty(); entries_.pop_front()) {
    extras += static_cast<std::uint32_t>(entries_.front().extra);
  }
  for (Account& account : accounts_.values) account.posted = account.covered = account.completed;
  has_signal_ = request_has_failed_ = false;
  return extras;
}

}  // namespace perf_shim
