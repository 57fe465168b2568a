#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/base/ring.hpp"
#include "perf_shim/schedule/flow.hpp"
#include "perf_shim/schedule/paths.hpp"
#include "perf_shim/schedule/rate_cap.hpp"

namespace perf_shim {

// Who may send how much, in one direction of one link. Only add() allocates.
//
// Each flow has a window of its own, and waits for nobody. Only under contention do they take turns
// in the port's window, and even then a slow or stuck flow stands aside.
class Scheduler : Pinned {
 public:
  // Of the time since the last one.
  struct Report {
    std::int64_t delay_ns = 0;
    std::int64_t base_delay_ns = 0;
    double capacity_bytes_per_ns = 0;
    bool sees_foreign_queue = false;
    bool was_hungry = false;
    bool was_capped = false;
    Yield yield = Yield::none;
    std::int64_t busy_ns = 0;  // with work waiting or in flight
    std::size_t running_flows = 0;
    std::size_t paused_flows = 0;
    std::uint64_t pauses = 0;
    std::uint64_t resumes = 0;
    std::uint64_t stalls = 0;
    Paths::Report paths;

    void merge(const Report& other);  // of another link
  };

  struct Turn {
    Flow* flow = nullptr;  // null: nobody may post
    // Still has pieces in flight, which the new flow's should not run beside.
    Flow* predecessor = nullptr;
    Grant grant;
  };

  // The links of a bond share their port's cap.
  Scheduler(Direction direction, std::uint32_t lane, RateCap& cap)
      : direction_(direction), lane_(lane), cap_(cap) {}

  // `peer` is the same for all flows to one destination. Throws std::bad_alloc.
  void add(Flow& flow, const PeerId& peer);
  void remove(Flow& flow);

  void update(Flow& flow, const Flow::Progress& progress, std::int64_t now_ns);
  // After the update for the same completion. `unwatched_ns`: since its CQ was last looked at.
  void observe(Flow& flow, const Timing& timing, std::int64_t now_ns, std::int64_t unwatched_ns);
  void for_each_charged(auto use) { charged_flows_.for_each(use); }
  void note_long_poll() { window_.note_long_poll(); }
  void check_for_stalls(std::int64_t now_ns);

  // Returns whether every flow must now be placed again, in the line that it belongs in.
  bool steer(const Directive& directive);
  void place(Flow& flow);

  // Each turn must end in served(), and then an update.
  Turn next(std::int64_t now_ns);
  // For a QP with little to send, out of turn and on an overdraft that the bulk QPs then make up
  // for. If it is refused, it gets the next room in the window.
  Turn next_ahead(Flow& flow, std::int64_t now_ns);
  void served(const Turn& turn, const Issued& issued);

  [[nodiscard]] const Paths& paths() const { return paths_; }
  void end_move(Flow& flow, std::int64_t now_ns);

  [[nodiscard]] Direction direction() const { return direction_; }
  [[nodiscard]] const Directive& directive() const { return window_.directive(); }
  [[nodiscard]] bool has_work() const { return flows_with_work_ > 0; }
  [[nodiscard]] bool is_busy_besides(const Flow& flow) const {
    return busy_flows_ > (flow.progress.is_busy() ? 1 : 0);
  }
  [[nodiscard]] bool wants_review() const {
    return window_.is_scheduling_slow() || (paths_.are_needless() && has_short_requests());
  }
  [[nodiscard]] std::int64_t stall_timeout_ns() const { return timeout_ns(charged_bytes_); }
  // How soon its waiting work may be able to move.
  [[nodiscard]] std::int64_t sweep_interval_ns(std::int64_t now_ns) const;
  struct Sizes {
    std::uint64_t window_bytes;
    std::uint64_t piece_bytes;
  };
  [[nodiscard]] Sizes sizes() const;  // that are in force
  Report report(std::int64_t now_ns);

 private:
  [[nodiscard]] bool is_contended() const { return is_paced(directive().regime); }
  [[nodiscard]] bool has_short_requests() const;
  [[nodiscard]] std::uint64_t own_window_bytes(const Flow& flow) const;
  [[nodiscard]] std::uint64_t own_piece_bytes(std::uint64_t window_bytes) const;
  [[nodiscard]] bool is_held_up_elsewhere(const Flow& flow, const Timing& timing,
                                          std::int64_t now_ns) const;
  [[nodiscard]] std::int64_t timeout_ns(std::uint64_t bytes) const;
  void set_slow(Flow& flow, bool is_slow);
  void observe_path(Flow& flow, const Timing& timing, std::int64_t now_ns,
                    std::int64_t unwatched_ns);
  void count_busy_time(std::int64_t now_ns);
  Turn next_within_paths(std::int64_t now_ns);
  Turn next_on_its_own(std::int64_t now_ns);
  Turn next_in_port_window(std::int64_t now_ns);
  [[nodiscard]] bool may_go_ahead() const;
  Turn turn_ahead(Flow& flow);

  const Direction direction_;
  const std::uint32_t lane_;
  RateCap& cap_;
  Window window_;
  // Holds those that overshoot any window to the share.
  RateCap whole_requests_cap_{RateCap::quantum_ns};
  Commitment commitment_;
  std::map<PeerId, Peer> peers_;
  Paths paths_;
  std::size_t flows_ = 0;
  std::size_t flows_with_work_ = 0;
  std::size_t busy_flows_ = 0;
  std::size_t slow_flows_ = 0;
  Ring<Flow*> ready_;
  std::uint64_t latest_own_window_bytes_ = light_window_bytes;

  // The port's window.
  Activation<Flow> activation_;
  IndexedSet<Flow, &Flow::charged_index> charged_flows_;
  IndexedSet<Flow, &Flow::light_index> light_flows_;  // that wait for room, but not for a turn
  std::uint64_t charged_bytes_ = 0;
  std::uint64_t turn_bytes_ = 0;
  std::int64_t turn_deadline_ns_ = 0;
  Flow* last_served_ = nullptr;
  std::uint64_t last_run_bytes_ = 0;   // that it has posted in a row
  std::uint64_t bytes_ahead_ = 0;      // posted out of turn since the last turn
  std::uint64_t oversized_bytes_ = 0;  // posted in that turn
  std::uint64_t charged_after_turn_bytes_ = 0;
  const Flow* last_prompt_flow_ = nullptr;
  std::int64_t last_prompt_ns_ = 0;

  std::uint64_t delivered_bytes_ = 0;
  std::uint64_t calm_until_bytes_ = 0;  // of those
  std::int64_t last_progress_ns_ = 0;
  std::int64_t counted_until_ns_ = 0;
  bool waits_for_cap_ = false;
  Report report_;
};

}  // namespace perf_shim
