#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>

#include "perf_shim/backend/backend.hpp"
#include "perf_shim/queue/headroom.hpp"
#include "perf_shim/queue/ledger.hpp"
#include "perf_shim/queue/meter.hpp"
#include "perf_shim/queue/request.hpp"
#include "perf_shim/queue/slots.hpp"

namespace perf_shim {

// The virtual send queue of a scheduled QP: the requests that wait, and their pieces until those
// have completed. Pieces use the provider's slots that the waiting requests leave empty. Under the
// QP's mutex.
class Backlog {
 public:
  struct Shape {
    std::uint32_t provider_slots;
    bool signals_all;
  };

  Backlog(Sender& sender, const Shape& shape, const Slots& slots, Headroom& headroom, Meter& meter)
      : sender_(sender), shape_(shape), slots_(slots), headroom_(headroom), meter_(meter) {}

  // For a QP that is passing.
  void begin();
  // In two steps, of which only the first can fail, for lack of memory.
  [[nodiscard]] bool copy(const ibv_send_wr& wr);
  void push(bool may_split, bool needs_grant);

  struct Means {
    Batch& batch;
    std::uint32_t max_reads = 1;  // outstanding on the wire
    std::size_t waiting_qps = 1;  // that can hold parts of the window
  };
  // Posts what a grant allows.
  Issued issue(const Grant& grant, const Means& means);
  // Posts the requests at the head that need no grant.
  void issue_free();
  // From now on none needs one. What finds no slot follows as slots come back.
  void release();
  // Before a region goes: work that uses it must not meet a recycled key.
  void release_if_using(std::uint32_t lkey);

  // The two halves of a hand-over inside the NIC.
  std::optional<Sender::Ticket> resume_successor(std::int64_t deadline_ns);
  void park(const Sender::Ticket& ticket);
  void tend(std::int64_t now_ns) {
    if (sender_.needs_tending()) sender_.tend(ledger_.oldest_position(), now_ns);
  }

  [[nodiscard]] bool owns(const ibv_wc& wc) const { return ledger_.owns(wc); }
  Ledger::Retirement retire(ibv_wc& wc);
  // In place of that, where the last grant allows it: follows a piece with one like it.
  bool refill(const ibv_wc& wc);
  void clear();  // the provider has dropped all work
  void trim();

  [[nodiscard]] bool has_requests() const { return !requests_.empty(); }
  // Or it would have some, if they could be cut.
  [[nodiscard]] bool wants_more() const {
    return has_requests() || (has_overshot_ && !is_drained());
  }
  [[nodiscard]] std::optional<std::uint32_t> head_position() const {
    return has_requests() ? std::optional(issued_position()) : std::nullopt;
  }
  [[nodiscard]] bool is_all_waiting() const { return has_requests() && ledger_.size() == 0; }
  [[nodiscard]] bool is_drained() const { return requests_.empty() && ledger_.size() == 0; }
  // Whether so many requests could go to the provider, right behind all that we have accepted.
  [[nodiscard]] bool can_be_passed_by(std::uint32_t requests) {
    // We cannot count a failed QP's slots, but then its provider's own answer is the right one.
    const bool is_uncounted = slots_.has_failed() && !ledger_.expects_completion();
    return requests_.empty() && (is_uncounted || free_slots() >= requests);
  }
  [[nodiscard]] Flow::Progress progress(Direction direction, bool may_post);

 private:
  struct Issue;

  void plan(Issue& issue, const Means& means);
  bool issue_plain_pieces(Issue& issue);
  bool issue_piece(Issue& issue);
  void leave_gap(Issue& issue, Ledger::Entry& entry, bool has_room);
  void cut(std::uint64_t limit_bytes, ibv_send_wr& wr, ibv_sge* sges, Ledger::Entry& entry);
  void signal_unseen(ibv_send_wr& wr);
  std::uint32_t free_slots();
  std::uint32_t take_extras(std::uint32_t most, std::uint32_t slots_to_leave);
  void return_extras(std::uint32_t slots, std::uint32_t cq_entries);
  [[nodiscard]] std::uint32_t issued_position() const { return slots_.posted() - requests_.size(); }
  [[nodiscard]] ControlRoom control_room(std::uint64_t wr_id) const {
    return {wr_id, ledger_.next_position()};
  }

  Sender& sender_;
  const Shape shape_;
  const Slots& slots_;
  Headroom& headroom_;
  Meter& meter_;
  Ring<Request> requests_;
  Ledger ledger_;
  std::uint32_t retired_position_ = 0;    // in the Slots
  std::uint32_t extra_slots_ = 0;         // that our own WRs take
  std::uint32_t most_extra_slots_ = 2;    // enough for a hand-over, until the first grant
  std::uint32_t entries_for_others_ = 0;  // in the CQ
  std::uint32_t refills_left_ = 0;
  std::uint64_t refilled_bytes_ = 0;
  bool has_unsignalled_extras_ = false;
  bool has_overshot_ = false;  // its last grant
  bool is_blocked_ = false;    // until the next completion
};

}  // namespace perf_shim
