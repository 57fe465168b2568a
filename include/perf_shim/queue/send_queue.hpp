#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "perf_shim/backend/backend.hpp"
#include "perf_shim/base/lock.hpp"
#include "perf_shim/base/ring.hpp"
#include "perf_shim/provider/library.hpp"
#include "perf_shim/queue/counters.hpp"
#include "perf_shim/queue/headroom.hpp"
#include "perf_shim/queue/ledger.hpp"
#include "perf_shim/queue/request.hpp"
#include "perf_shim/queue/split_rule.hpp"
#include "perf_shim/schedule/classifier.hpp"

namespace perf_shim {

// What a port lets its QPs do in one direction without asking. Read per request, written rarely.
struct DirectLane {
  static constexpr std::uint64_t everything = std::uint64_t{1} << 63U;

  // Shorter requests are not scheduled at all.
  std::atomic<std::uint64_t> free_below_bytes{small_request_bytes};
  // A longer one may go if it is no larger than this and fits its QP's lease. Zero while the port
  // is engaged: then it schedules each one.
  std::atomic<std::uint64_t> whole_bytes{light_window_bytes};
};

// The send queue as the application sees it: the depth, order, completions and errors that it would
// see without us. A request goes straight to the provider if it can, or else waits in the backlog
// until the port grants it room. Thread-safe.
class SendQueue {
 public:
  struct Shape {
    ibv_qp_cap caps;            // as the application would have them without us
    std::uint32_t extra_slots;  // that the provider's queue has beyond those
    std::uint64_t operations;   // that it has ibv_wr_* calls for
    bool signal_all;
    SplitRule split_rule;
    ProviderTraits traits;
  };

  struct Path {
    const PerDirection<DirectLane>* lanes;
    std::uint64_t max_message_bytes = 2_GiB;
    std::uint32_t max_reads;  // outstanding on the wire
  };

  SendQueue(std::unique_ptr<Sender> sender, const Shape& shape, Headroom& headroom);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] ibv_qp* qp() const { return sender_->qp(); }

  // For the application.
  struct Posted {
    int error = 0;
    bool needs_port = false;  // something was deferred, or the QP has become active
  };
  Posted post(ibv_send_wr* wr, ibv_send_wr** bad_wr);
  // The same for one small, plain request on a QP with nothing else to do. Else calls `General`.
  template <auto General>
  int post_express(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr);
  // All of a chain or none. If only the provider can judge it, our wr_ids and flags are put into
  // the chain, and `post_itself` hands it over.
  using PostItself = std::function<int()>;
  Posted post_together(std::span<ibv_send_wr> chain, const PostItself& post_itself);
  int bind_window(decltype(ibv_context_ops::bind_mw) provider, ibv_mw* window, ibv_mw_bind bind);

  // Raw WQEs are posted through fields of the ibv_qp_ex. An application that uses them too holds
  // this lock for each batch. It may read them afterwards, so they are lent to its own thread only.
  Lock& extended_fields_lock() { return extended_fields_lock_; }
  void call_through(const ibv_qp_ex& provider_calls) { sender_->call_through(provider_calls); }
  static constexpr pthread_t any_thread = 0;
  static constexpr pthread_t no_thread = 1;
  void lend_extended_fields(pthread_t thread) { fields_borrower_ = thread; }

  // For the CQ. A visible completion frees slots when the application gets it: at once if
  // `delivering`, or else by a later call to free_slots().
  struct Timing {
    std::int64_t posted_ns = 0;  // zero: not timed
    std::uint32_t delivered_bytes = 0;
    std::uint32_t held_ns = 0;
    std::uint64_t retired_bytes = 0;
    Direction direction = Direction::outbound;
  };
  struct Completed {
    bool visible = true;
    bool is_send = false;
    bool needs_port = false;
    std::uint32_t retired_requests = 0;
    Timing timing;
  };
  Completed complete(ibv_wc& wc, bool delivering);
  void free_slots(std::uint32_t retired_requests);

  // For the port.
  struct Grant {
    Direction direction;
    std::uint64_t room_bytes;  // stop once this much is posted
    std::uint64_t window_bytes;
    std::uint64_t whole_bytes;
    std::uint64_t piece_bytes;
    std::uint64_t signal_bytes;  // between two completions
    double pace_bytes_per_ns;    // zero: no WAITs
    std::uint16_t most_waits;
    bool cruising;
    std::int64_t now_ns;  // zero: take no delay samples
    std::uint32_t delivered_bytes;
  };
  std::uint64_t issue(const Grant& grant);
  // How much fits with its gaps, going by the last grant that cruised. Under the port's lock.
  [[nodiscard]] std::uint64_t cruise_capacity_bytes() const { return cruise_capacity_bytes_; }

  struct Status {
    PerDirection<Ledger::Account> accounts;
    std::optional<Direction> ready;  // of the request at the head, if a grant would move it
    bool has_backlog;
    bool holds_gate;  // for a hand-over, or as its timer
  };
  Status status();
  void set_lease(Direction direction, std::uint64_t bytes) {
    lease_bytes_[direction].store(bytes, std::memory_order_relaxed);
  }

  // The two halves of a hand-over inside the NIC.
  std::optional<GateTicket> enable_successor();
  void pause_until(const GateTicket& ticket);
  void open_gate();
  void watch_timer(std::int64_t now_ns);

  // Adds what happened since the last call. Returns false if nothing did; then the next post
  // reports that it needs the port.
  bool harvest(PerDirection<Traffic>& traffic, Counters& counters);

  // Hands the whole backlog to the provider, as if the shim were not there.
  void release_backlog();
  void release_backlog_using(std::uint32_t lkey);

  // Following the QP's state.
  void start(const Path& path);
  void stop();    // releases the backlog; requests go straight through until start()
  void freeze();  // posts nothing more, because the QP is going away; stop() thaws it
  void clear();   // the provider has dropped all work

 private:
  enum class State : std::uint8_t { passing, scheduling, frozen };
  enum class Route : std::uint8_t { backlog, free, leased };

  // send_queue/post.cpp
  Posted post_locked(ibv_send_wr* wr, ibv_send_wr** bad_wr);
  int post_unscheduled(std::span<ibv_send_wr> chain, const PostItself& post_itself);
  int post_direct(ibv_send_wr*& wr);
  Route route(const ibv_send_wr& wr, std::uint64_t length);
  [[nodiscard]] bool is_ordinary(const ibv_send_wr& wr, std::uint64_t length) const;
  void record_direct(ibv_send_wr& wr, std::uint64_t length, Route route);
  void undo_direct();
  void open_express_lane();
  [[gnu::noinline]] int refuse_express(int error);
  void close_express_lane() { express_room_ = express_depth_ = 0; }
  void set_freed(std::uint32_t retired_requests) {
    if (express_depth_ > 0) express_room_ += static_cast<std::int32_t>(retired_requests - freed_);
    freed_ = retired_requests;
  }
  int defer(const ibv_send_wr& wr);
  bool may_split(const ibv_send_wr& wr, std::uint64_t length) {
    return length >= small_request_bytes && split_rule_.admits(wr, length, accepted_, counters_);
  }
  void count(Direction direction, std::uint64_t length);

  // send_queue/issue.cpp
  struct Issue;
  bool issue_charged(Issue& issue);
  void repeat_piece(Issue& issue, std::uint64_t bytes);
  std::uint64_t append(Batch& batch, std::uint64_t limit_bytes, bool charged, Ledger::Entry entry);
  void prepare_gaps(Issue& issue);
  void finish_cruising(const Issue& issue);
  std::optional<Gap> make_gap(Issue& issue, std::uint64_t bytes, bool can_wait);
  std::unique_lock<Lock> borrow_extended_fields();
  void release_backlog_locked();

  // send_queue/state.cpp
  void stop_locked();
  bool take_extras(std::uint32_t count);
  void return_extras(std::uint32_t count);
  void return_timer_if_done();
  void trim_if_idle();

  [[nodiscard]] std::uint32_t free_slot_count() const {
    return shape_.caps.max_send_wr - (accepted_ - freed_);
  }
  [[nodiscard]] bool is_full() const { return free_slot_count() == 0; }
  [[nodiscard]] bool is_free(Direction direction, std::uint64_t length) const {
    return length < (*path_.lanes)[direction].free_below_bytes.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool wants_completion(const ibv_send_wr& wr) const {
    return shape_.signal_all || (wr.send_flags & IBV_SEND_SIGNALED) != 0;
  }
  // Where slots come back by themselves, an application need never signal; but we must hear.
  // A batch needs all its slots at once, so then we must hear of every request.
  [[nodiscard]] std::uint64_t slot_signal_run() const {
    if (!shape_.traits.frees_slots_on_ack) return ~0U;
    return shape_.operations != 0 ? 1 : shape_.caps.max_send_wr / 2 + 1;
  }
  [[nodiscard]] bool needs_slot_signal() const {
    return shape_.traits.frees_slots_on_ack && ledger_.unsignalled_run() + 1 >= slot_signal_run();
  }
  void signal(ibv_send_wr& wr) {
    wr.send_flags |= IBV_SEND_SIGNALED;
    ledger_.note_signal(wr.wr_id);
  }

  Lock lock_;
  State state_ = State::passing;
  bool active_ = false;
  bool blocked_ = false;  // out of extra slots until the next completion
  std::uint32_t accepted_ = 0;
  std::uint32_t freed_ = 0;
  // post_express() may be used below this many outstanding requests. Only post() raises it.
  std::int32_t express_depth_ = 0;
  std::int32_t express_room_ = 0;  // what is left of that
  std::uint32_t harvested_ = 0;    // of the accepted requests
  std::uint32_t extras_ = 0;
  const Shape shape_;
  SplitRule split_rule_ = shape_.split_rule;
  Path path_{};
  PerDirection<std::atomic<std::uint64_t>> lease_bytes_;
  std::unique_ptr<Sender> sender_;
  const PostSend provider_post_ = sender_->provider_post();
  Headroom& headroom_;
  Ledger ledger_;
  Ring<Request> backlog_;
  std::optional<std::uint64_t> enable_token_;
  std::optional<std::uint64_t> pause_token_;
  std::optional<std::uint64_t> timer_token_;  // of the last WAIT for it
  const WqeTimes wqe_times_ = sender_->wqe_times();
  YieldPacer pacer_;
  std::uint64_t cruise_capacity_bytes_ = 0;
  Lock extended_fields_lock_;
  pthread_t fields_borrower_ = any_thread;  // under that lock
  PerDirection<Traffic> traffic_;
  // By opcode. One addition counts both a request, in the high bits, and its bytes.
  static constexpr std::uint64_t express_request = std::uint64_t{1} << 37U;
  std::array<std::uint64_t, IBV_WR_RDMA_READ + 1> express_tally_{};
  // Kept here, which spares post_express() the saving of registers.
  struct {
    ibv_send_wr* wr;
    ibv_send_wr* refused;
    ibv_send_wr** bad_wr;
  } caller_{};
  Counters counters_;
};

// Its budget is a quarter of the provider's own instructions; bench/cpu/run counts them.
template <auto General>
[[gnu::always_inline]] inline int SendQueue::post_express(ibv_qp* qp, ibv_send_wr* wr,
                                                          ibv_send_wr** bad_wr) {
  if (wr->next != nullptr || wr->num_sge != 1 ||
      static_cast<unsigned>(wr->opcode) > IBV_WR_RDMA_READ)
    return General(qp, wr, bad_wr);
  const std::uint32_t length = wr->sg_list->length;
  if (length >= small_request_bytes || !lock_.try_lock()) return General(qp, wr, bad_wr);
  if (--express_room_ < 0) [[unlikely]] {
    close_express_lane();
    lock_.unlock();
    return General(qp, wr, bad_wr);
  }
  ++accepted_;
  caller_.wr = wr;
  caller_.bad_wr = bad_wr;
  express_tally_[wr->opcode] += length + express_request;

  ibv_send_wr copy;
  std::memcpy(&copy, wr, rdma_wr_bytes);
  copy.wr_id = ledger_.record_free(wr->wr_id);
  if ((copy.send_flags & IBV_SEND_SIGNALED) != 0) ledger_.make_visible(copy.wr_id);
  if (const int error = provider_post_(qp, &copy, &caller_.refused); error != 0) [[unlikely]] {
    return refuse_express(error);
  }
  lock_.unlock();
  return 0;
}

}  // namespace perf_shim
