#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/base/ring.hpp"
#include "perf_shim/schedule/flow.hpp"

namespace perf_shim {

// Not `opcode & IBV_WC_RECV`: the opcode of a raw WQE has that bit too.
inline bool is_good_receive(const ibv_wc& wc) {
  return wc.status == IBV_WC_SUCCESS &&
         (wc.opcode == IBV_WC_RECV || wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
}

// The WRs that have gone from one QP's backlog to its provider, in order. It turns their
// completions back into the completions that the application is owed.
//
// Applications use all 64 bits of wr_id, so the provider gets a token instead: a random tag and
// a position in this ledger. The tag tells them from the requests that passed, and from receives.
class Ledger {
 public:
  struct Entry {
    std::uint64_t wr_id = 0;            // the application's
    std::int64_t posted_ns = 0;         // zero: not timed
    std::uint32_t completed_bytes = 0;  // the flow's count at that time; wraps
    std::uint32_t held_ns = 0;          // by a gap
    std::uint32_t charged_bytes = 0;    // against a window
    std::uint32_t split_bytes = 0;      // the whole request's length, if this is a piece of it
    std::uint32_t ended_position = 0;   // in the Slots, of the last request that ends with it
    std::uint16_t extra_slots = 0;      // that it and its gap take, unknown to the application
    bool takes_cq_entry = false;        // besides one for each of those
    Direction direction = Direction::outbound;
    bool ends_request = false;
    bool is_visible = false;  // the application asked for a completion
    bool is_control = false;  // belongs to no request
  };

  struct Retirement {
    bool is_visible = false;
    bool is_refilled = false;  // so nothing has changed for the port
    std::uint32_t extra_slots = 0;
    std::uint32_t cq_entries = 0;
    std::uint32_t ended_position = 0;
    Timing timing;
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
  [[nodiscard]] std::uint32_t oldest_position() const { return entries_.begin_position(); }
  [[nodiscard]] std::uint32_t next_position() const { return entries_.end_position(); }
  [[nodiscard]] std::uint64_t next_token() const { return tag_ | next_position(); }
  // For WQEs that have no entry, and complete only if they are flushed.
  [[nodiscard]] std::uint64_t gap_token() const { return tag_ | gap_bit; }

  // Returns the token.
  std::uint64_t record(const Entry& entry) {
    const std::uint64_t token = next_token();
    entries_.push_back() = entry;
    accounts_[entry.direction].posted += entry.charged_bytes;
    return token;
  }

  // The newest entry's WR is signalled.
  void note_signal(bool takes_cq_entry = false) {
    entries_.back().takes_cq_entry = takes_cq_entry;
    signalled_end_ = next_position();
    for (Account& account : accounts_.values) account.covered = account.posted;
  }

  [[nodiscard]] bool owns(const ibv_wc& wc) const {
    return (wc.wr_id ^ tag_) < 2 * gap_bit && !is_good_receive(wc);
  }

  // Retires the WR of a completion that we own and all before it, and rewrites the completion.
  Retirement retire(ibv_wc& wc);
  Retirement retire_all();
  // The entry, if the completion ends one piece from the middle of a request and nothing else.
  const Entry* lone_piece_of(const ibv_wc& wc) {
    if (wc.status != IBV_WC_SUCCESS || wc.wr_id != (tag_ | oldest_position()) || entries_.empty())
      return nullptr;
    const Entry& entry = entries_.front();
    const bool is_lone = entry.extra_slots == 1 && !entry.takes_cq_entry;
    return is_lone && !entry.ends_request && !entry.is_control ? &entry : nullptr;
  }
  // Retires that piece, and records a signalled one of its size that is not timed, for the request
  // that follows `ended_position`. Returns its token.
  std::uint64_t repeat_oldest(std::uint64_t wr_id, std::uint32_t ended_position) {
    Entry entry = entries_.front();
    entries_.pop_front();
    accounts_[entry.direction].completed += entry.charged_bytes;
    entry.posted_ns = 0;
    entry.wr_id = wr_id;
    entry.ended_position = ended_position;
    const std::uint64_t token = record(entry);
    note_signal();
    return token;
  }

  [[nodiscard]] const Account& account(Direction direction) const { return accounts_[direction]; }
  [[nodiscard]] bool expects_completion() const { return entries_.holds(signalled_end_ - 1); }

 private:
  static constexpr std::uint64_t gap_bit = std::uint64_t{1} << 32U;

  void retire_front(Retirement& retirement);

  Ring<Entry> entries_;
  PerDirection<Account> accounts_;
  // The top bit keeps it away from pointers and small numbers.
  const std::uint64_t tag_ = (random_id() | std::uint64_t{1} << 63U) & ~(2 * gap_bit - 1);
  std::uint32_t signalled_end_ = 0;
  bool request_has_failed_ = false;  // and has been reported, but more of its pieces will flush
};

}  // namespace perf_shim
