#pragma once

#include <infiniband/mlx5dv.h>

#include <cstdint>
#include <set>
#include <unordered_map>

#include "arbiter.hpp"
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
  void add(Cq& cq);
  void remove(Cq& cq);
  void change_state(Qp& qp, ibv_qp_state state);

  // Reads at most so many pages of records behind each doorbell. Returns whether any are left.
  bool read_doorbells(Context& context, std::size_t most_record_pages);
  // A device sees a doorbell before a command that was issued after it. That shows only in timing.
  virtual void prepare_for_command(Context& /*context*/) {}

  struct Round {
    std::size_t turns = 0;
    bool is_busy = false;  // a QP got further, or is waiting for its turn
  };
  // Gives the next few QPs with work one turn each.
  Round run_round(std::int64_t now_ns);

  // Receives are posted without a doorbell, so those on failed QPs must be looked for.
  void flush_late_receives();

  void note_path(const Marking& marking) { counters_.paths.insert(marking); }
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
  [[nodiscard]] Qp* find_qp(std::uint32_t number) const;
  Qp* responder_of(const Qp& qp);
  void notify_receiver(const Qp& qp, Qp& responder, const Wqe& wqe);
  // For a message that has begun, if the QP shares its receives with others.
  static void take_shared_receive(Qp& qp);
  // All of a SEND that has passed check().
  void copy_message(const Qp& qp, const Wqe& wqe);
  void set_time(std::int64_t now_ns) { now_ns_ = now_ns; }

 private:
  // engine.cpp

  [[nodiscard]] Cq* find_cq(const Context& context, std::uint32_t number) const;
  bool take_turn(Qp& qp);
  void set_aside(Qp& qp);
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
  static bool has_work(const Qp& qp);

  // engine_doorbells.cpp
  void read_arm_records(Context& context, std::optional<std::uint32_t> named,
                        std::size_t most_pages);
  bool read_send_records(Context& context, std::uint32_t page, std::size_t most_pages);
  void flush_receives(Qp& qp);
  void note_send_record(Qp& qp, std::uint16_t record);

  // transport.cpp
  Outcome transmit(Qp& qp, const Wqe& wqe);
  Outcome retry_later(Qp& qp, const Qp* not_ready) const;
  std::optional<Outcome> admit(Qp& qp, Qp& responder, const Wqe& wqe);
  Outcome deny_access(Qp& responder);
  Outcome send_datagram(Qp& qp, const Wqe& wqe);
  Outcome move_packet(Qp& qp, Qp& responder, const Wqe& wqe);

  Variant variant_;
  std::int64_t now_ns_ = 0;
  std::unordered_map<std::uint32_t, Qp*> qps_;  // by number
  std::unordered_map<std::uint32_t, Cq*> cqs_;  // by number
  Arbiter arbiter_;
  std::set<std::uint32_t> failed_qps_;
  std::set<std::uint32_t> newly_failed_qps_;
  std::uint32_t last_flushed_qp_ = 0;
  Counters counters_;
};

}  // namespace perf_shim::nic
