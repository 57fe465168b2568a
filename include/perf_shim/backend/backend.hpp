// A back end answers two questions: how to keep a pace, and how to park and resume a QP. These base
// classes are the `software` back end, whose answer to both is "post nothing".
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string_view>

#include "perf_shim/backend/provider.hpp"
#include "perf_shim/base/lock.hpp"
#include "perf_shim/schedule/flow.hpp"

namespace perf_shim {

using PostSend = decltype(ibv_context_ops::post_send);

// Provider WRs on their way to one QP. Too large for the application's stack.
struct Batch {
  static constexpr std::size_t capacity = 64;
  static constexpr std::size_t sge_capacity = 128;

  std::array<ibv_send_wr, capacity> wrs;
  std::array<ibv_sge, sge_capacity> sges;
  std::size_t size = 0;
  std::size_t sges_used = 0;
};

// A back end may post through the fields of the ibv_qp_ex, which the application uses too.
struct BuilderFields {
  static constexpr pthread_t any_thread = 0;
  static constexpr pthread_t no_thread = 1;

  Lock lock;  // the application holds it for a batch that we record
  // It may read them afterwards, so they are lent to its own thread only.
  pthread_t borrower = any_thread;
  const ibv_qp_ex* provider_calls = nullptr;  // if the QP holds ours
};

// The WQEs that a back end adds take a slot each, and complete only if they fail.
struct ControlRoom {
  std::uint64_t wr_id;     // that they must have
  std::uint32_t position;  // in the ledger, of the WR whose end is also theirs
};

// The provider's side of one QP. Its caller counts slots and serialises calls.
class Sender : Pinned {
 public:
  static constexpr std::int64_t end_of_time = std::numeric_limits<std::int64_t>::max();

  // What holds a piece back in its own send queue.
  struct Gap {
    bool has_wait = false;  // or else it shares that of the piece before
    std::uint32_t held_ns = 0;
  };

  Sender(ibv_qp* qp, PostSend post_send, const ProviderTraits& traits)
      : qp_(qp), post_send_(post_send), is_cancellable_(traits.posts_by_system_call) {}
  virtual ~Sender() = default;

  [[nodiscard]] ibv_qp* qp() const { return qp_; }
  [[nodiscard]] PostSend provider_post() const { return post_send_; }
  BuilderFields& builder_fields() { return builder_fields_; }

  // The provider's verdict goes back to the application.
  int post_now(ibv_send_wr* wrs, ibv_send_wr** bad_wr);
  // For requests that we have already accepted: each will complete, if only as an error.
  void post_accepted(ibv_send_wr* wrs);
  void post_accepted(Batch& batch);  // and empties it

  // How to keep a grant's pace. First, whether it can at present.
  virtual bool begin_pace(const Grant& /*grant*/) { return false; }
  // Then, before each piece: posts the batch so far and, if there is room, a gap.
  virtual Gap post_gap(Batch& /*batch*/, const Grant& /*grant*/, std::uint64_t /*bytes*/,
                       const std::optional<ControlRoom>& /*room*/) {
    return {};
  }
  virtual void end_pace() {}

  // How to park and resume. One QP posts a signalled WQE that resumes another, which posts one that
  // parks it until then. If the first has not run by its deadline, the CPU does its work.
  using Ticket = std::array<std::uint32_t, 2>;
  virtual std::optional<Ticket> post_resume(const ControlRoom& /*room*/,
                                            std::int64_t /*deadline_ns*/) {
    return std::nullopt;
  }
  virtual bool post_park(const Ticket& /*ticket*/, const ControlRoom& /*room*/) { return false; }

  // While it has WQEs of its own in the queue, it must be told what has ended, and the time.
  [[nodiscard]] bool needs_tending() const { return needs_tending_; }
  virtual void tend(std::uint32_t /*oldest_position*/, std::int64_t /*now_ns*/) {}

 protected:
  void set_needs_tending(bool needs) { needs_tending_ = needs; }

 private:
  ibv_qp* qp_;
  PostSend post_send_;
  bool is_cancellable_;
  bool needs_tending_ = false;
  BuilderFields builder_fields_;
};

// One per device context.
class Backend : Pinned {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::string_view name() const { return "software"; }

  virtual ibv_qp* create_qp(QpRequest& request) { return request.create(); }

  // For a QP that this thread has just created.
  virtual std::unique_ptr<Sender> make_sender(ibv_qp* qp, PostSend post_send,
                                              const ProviderTraits& traits) {
    return std::make_unique<Sender>(qp, post_send, traits);
  }

  // On the progress thread: makes what its senders have missed.
  virtual void prepare() {}
};

}  // namespace perf_shim
