// A back end answers two questions: how to give way between pieces, and how to park and resume a
// QP. These base classes are the `software` back end, whose answer to both is "post nothing".
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/provider/qp_request.hpp"
#include "perf_shim/schedule/yield_pacer.hpp"

namespace perf_shim {

using PostSend = decltype(ibv_context_ops::post_send);

// Provider WRs on their way to one QP. The gap before a WR takes the wr_ids below its own.
struct Batch {
  static constexpr std::size_t capacity = 64;
  static constexpr std::size_t sge_capacity = 128;

  std::array<ibv_send_wr, capacity> wrs;
  std::array<Gap, capacity> gaps;
  std::array<ibv_sge, sge_capacity> sges;
  std::size_t size = 0;
  std::size_t sges_used = 0;
};

// What a parked QP waits for.
struct GateTicket {
  std::uint32_t cq_number;
  std::uint32_t cqe_index;
};

// The provider's side of one QP. Its caller counts slots and serialises calls.
class Sender : Pinned {
 public:
  Sender(ibv_qp* qp, PostSend post_send) : qp_(qp), post_send_(post_send) {}
  virtual ~Sender() = default;

  [[nodiscard]] ibv_qp* qp() const { return qp_; }

  [[nodiscard]] PostSend provider_post() const { return post_send_; }

  // The provider's verdict goes back to the application.
  int post_now(ibv_send_wr* wrs, ibv_send_wr** bad_wr) { return post_send_(qp_, wrs, bad_wr); }

  // For requests that we have already accepted: each will complete, if only as an error.
  virtual void post(Batch& batch) { post_accepted(batch, 0, batch.size); }

  // We have replaced the QP's ibv_wr_* pointers, and keep the provider's in `calls`.
  virtual void call_through(const ibv_qp_ex& /*calls*/) {}

  [[nodiscard]] virtual WqeTimes wqe_times() const { return {}; }
  [[nodiscard]] virtual bool can_hand_over() const { return false; }

  // Takes a gate and posts a signalled ENABLE that opens it. One at a time.
  virtual std::optional<GateTicket> post_enable(std::uint64_t /*wr_id*/) { return std::nullopt; }
  virtual void post_pause(const GateTicket& /*ticket*/, std::uint64_t /*wr_id*/) {}
  // The last of those WAITs has left the send queue.
  virtual void end_pause() {}
  // From the CPU, because the ENABLE is late or will never run.
  virtual void open_gate() {}
  // The ENABLE has left the send queue.
  virtual void return_gate() {}

  // How many ticks the next batch may ask of a timer, if the QP has one or can take one.
  virtual std::optional<std::uint32_t> take_timer() { return std::nullopt; }
  // Lets the QP go if its timer has failed.
  virtual void watch_timer(std::int64_t /*now_ns*/) {}
  // The last timer's WQEs have left the send queue.
  virtual void return_timer() {}

 protected:
  void post_accepted(Batch& batch, std::size_t begin, std::size_t end);

 private:
  ibv_qp* qp_;
  PostSend post_send_;
};

// One per device context.
class Backend : Pinned {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::string_view name() const { return "software"; }

  // Send queue slots that we want beyond the application's.
  [[nodiscard]] virtual std::uint32_t extra_slots() const { return 64; }

  virtual ibv_qp* create_qp(QpRequest& request) { return request.create(); }

  virtual std::unique_ptr<Sender> make_sender(ibv_qp* qp, PostSend post_send) {
    return std::make_unique<Sender>(qp, post_send);
  }

  // Called off the data path, when QPs begin to take turns and when they begin to cruise.
  virtual void prepare_hand_over() {}
  virtual void prepare_timers() {}
};

}  // namespace perf_shim
