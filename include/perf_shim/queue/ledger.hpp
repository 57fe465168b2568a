#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/base/ring.hpp"
#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// Not `opcode & IBV_WC_RECV`: the opcode of a raw WQE has that bit too.
inline bool is_good_receive(const ibv_wc& wc) {
  return wc.status == IBV_WC_SUCCESS &&
         (wc.opcode == IBV_WC_RECV || wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
}

// The WRs that one QP has with its provider, in order. It turns their completions back into the
// completions that the application is owed.
//
// Applications use all 64 bits of wr_id, so the provider gets a token instead: a random tag and
// a position in this ledger. The tag tells a failed send from a failed receive on a shared CQ.
class Ledger {
 public:
  struct Entry {
    std::uint64_t wr_id = 0;            // the application's
    std::int64_t posted_ns = 0;         // zero: not timed
    std::uint32_t delivered_bytes = 0;  // the port's count at that time; wraps
    std::uint32_t held_ns = 0;          // by WAITs
    std::uint32_t charged_bytes = 0;    // against the window
    std::uint32_t split_bytes = 0;      // the whole request's length, if this is a piece of it
    Direction direction = Direction::outbound;
    bool ends_request = false;
    bool visible = false;  // the application asked for a completion
    bool extra = false;    // takes a slot and a CQ entry that the application does not know of
    bool control = false;  // belongs to no request
  };

  struct Retirement {
    bool visible = false;
    std::uint32_t extras = 0;
    std::uint64_t charged_bytes = 0;
    Entry entry;
  };

  // Of charged bytes, since the QP was created.
  struct Account {
    std::uint64_t posted = 0;
    std::uint64_t covered = 0;  // posted before a signalled WR, so we will hear of their end
    std::uint64_t completed = 0;
  };

  [[nodiscard]] bool reserve(std::uint32_t count) { return entries_.reserve(count); }

  void trim(std::uint32_t kept) { entries_.trim(kept); }

  [[nodiscard]] std::uint32_t size() const { return entries_.size(); }
  [[nodiscard]] std::uint32_t capacity() const { return entries_.capacity(); }

  // Returns the token. Consecutive entries have consecutive tokens.
  std::uint64_t record(const Entry& entry) {
    const std::uint64_t token = next_token();
    entries_.push_back() = entry;
    accounts_[entry.direction].posted += entry.charged_bytes;
    return token;
  }

  [[nodiscard]] std::uint64_t next_token() const { return tag_ | entries_.end_position(); }

  // The same for a whole request that is not charged.
  std::uint64_t record_free(std::uint64_t wr_id) {
    const std::uint64_t token = next_token();
    entries_.push_back() = {.wr_id = wr_id, .ends_request = true};
    return token;
  }
  void make_visible(std::uint64_t token) {
    entries_.at(static_cast<std::uint32_t>(token)).visible = true;
    note_signal(token);
  }

  // For `count` more pieces like the newest entry.
  void repeat(std::uint32_t count) {
    const Entry& entry = entries_.back();
    entries_.push_copies(entry, count);
    accounts_[entry.direction].posted += std::uint64_t{count} * entry.charged_bytes;
  }

  // For a WAIT or an ENABLE.
  std::uint64_t record_control() { return record({.extra = true, .control = true}); }

  // The WR of `token` is signalled, and no charged bytes have been recorded after it.
  void note_signal(std::uint64_t token) {
    last_signal_ = static_cast<std::uint32_t>(token);
    has_signal_ = true;
    for (Account& account : accounts_.values) account.covered = account.posted;
  }

  // Takes back the newest entry, which the provider refused.
  Entry undo();

  [[nodiscard]] bool owns(const ibv_wc& wc) const {
    return !is_good_receive(wc) && ((wc.wr_id ^ tag_) & tag_mask) == 0 && holds(wc.wr_id);
  }

  [[nodiscard]] bool holds(std::uint64_t token) const {
    return entries_.holds(static_cast<std::uint32_t>(token));
  }

  // Retires the WR of a completion that we own and all before it, and rewrites the completion.
  Retirement retire(ibv_wc& wc);

  // Forgets all entries. Returns how many were extra.
  std::uint32_t clear();

  [[nodiscard]] const Account& account(Direction direction) const { return accounts_[direction]; }
  [[nodiscard]] bool expects_completion() const { return has_signal_; }
  [[nodiscard]] std::uint32_t retired_requests() const { return retired_requests_; }
  [[nodiscard]] std::uint32_t unsignalled_run() const {
    return has_signal_ ? entries_.end_position() - last_signal_ - 1 : entries_.size();
  }

 private:
  // A run of WAITs may count across the position's wrap, into the two bits above it.
  static constexpr std::uint64_t tag_mask = ~std::uint64_t{0} << 34U;
  static constexpr std::uint64_t borrow_bit = std::uint64_t{1} << 32U;

  Ring<Entry> entries_;
  PerDirection<Account> accounts_;
  std::uint64_t tag_ = (random_id() & tag_mask) | borrow_bit;
  std::uint32_t retired_requests_ = 0;
  std::uint32_t last_signal_ = 0;
  bool has_signal_ = false;
  bool request_has_failed_ = false;  // and has been reported, but more of its pieces will flush
};

}  // namespace perf_shim
