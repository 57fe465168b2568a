#pragma once

#include <infiniband/mlx5dv.h>

#include <cstdint>
#include <deque>
#include <set>
#include <unordered_map>

#include "counters.hpp"
#include "objects.hpp"
#include "variant.hpp"

namespace perf_shim::nic {

// The device: one arbiter for the QPs of all processes, on whatever clock its caller keeps. Each
// turn moves one packet of one QP. Both ends of every connection are on its one port.
class Engine : Pinned {
 public:
  explicit Engine(Variant variant) : variant_(variant) {}
  virtual ~Engine() = default;

  void add(Qp& qp);
  virtual void remove(Qp& qp);
  void change_state(Qp& qp, ibv_qp_state state);

  void read_doorbells(Context& context);

  // Gives each QP with work one turn. Returns whether any of them got further.
  bool run_round(std::int64_t now_ns);

  // Receives are posted without a doorbell, so those on failed QPs must be looked for.
  void flush_late_receives();

  [[nodiscard]] const Counters& counters() const { return counters_; }

 protected:
  struct Outcome {
    enum class Kind : std::uint8_t { blocked, unfinished, finished, failed };
    Kind kind;
    std::uint8_t syndrome = 0;
  };
  static Outcome failure(std::uint8_t syndrome) { return {Outcome::Kind::failed, syndrome}; }

  // The QP has new WQEs or a new state.
  virtual void enqueue(Qp& qp);
  Wqe fetch(Qp& qp, std::uint16_t position);
  Outcome execute(Qp& qp, const Wqe& wqe);
  // What a message's first packet would meet, if it cannot go.
  std::optional<Outcome> check(Qp& qp, const Wqe& wqe);
  void report_send(Qp& qp, const Wqe& wqe, std::uint16_t position, std::uint8_t syndrome);

 private:
  // engine.cpp
  bool take_turn(Qp& qp);
  bool run_ahead(Qp& qp);
  Outcome wait(Qp& qp, const Wqe& wqe);
  Outcome enable(Qp& qp, const Wqe& wqe);
  [[nodiscard]] bool refuses_control(const Qp& qp) const;
  void finish_send(Qp& qp, std::uint8_t syndrome);
  void finish_receive(Qp& qp, mlx5_cqe64 cqe, std::uint8_t kind, bool solicited);
  void fail_receive(Qp& qp, std::uint8_t syndrome);
  void complete(Qp& qp, Cq& cq, mlx5_cqe64 cqe, std::uint8_t kind, bool solicited);
  void raise_async_event(Qp& qp, ibv_event_type type);
  static bool has_receive(const Qp& qp);

  // transport.cpp
  Outcome transmit(Qp& qp, const Wqe& wqe);
  Qp* responder_of(const Qp& qp);
  Outcome retry_later(Qp& qp, const Qp* not_ready) const;
  std::optional<Outcome> admit(Qp& qp, Qp& responder, const Wqe& wqe);
  Outcome deny_access(Qp& responder);
  Outcome move_packet(Qp& qp, Qp& responder, const Wqe& wqe);
  void notify_receiver(const Qp& qp, Qp& responder, const Wqe& wqe);

  Variant variant_;
  std::int64_t now_ns_ = 0;
  std::unordered_map<std::uint32_t, Qp*> qps_;  // by number
  std::deque<Qp*> rotation_;
  std::set<std::uint32_t> failed_qps_;
  Counters counters_;
};

}  // namespace perf_shim::nic
