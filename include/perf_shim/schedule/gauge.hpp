#pragma once

#include <limits>
#include <optional>

#include "perf_shim/base/ring.hpp"
#include "perf_shim/schedule/flow.hpp"
#include "perf_shim/schedule/peer_window.hpp"

namespace perf_shim {

// Tells how much of a completion's delay arose beyond our host and its port. It works the port's
// backlog out from what was posted and the link's speed. In doubt it errs on the short side, so
// that a free path never looks congested.
class Gauge {
 public:
  // When a grant was to have left the port.
  struct Mark {
    std::int64_t posted_ns;
    std::uint64_t end_bytes;  // of the flow
    double end_ns;            // after the post
    bool met_idle_port;
  };
  using Marks = Ring<Mark>;

  // What is on its way to one peer.
  struct Pipe {
    std::uint64_t in_flight_bytes = 0;
    std::size_t busy_flows = 0;

    // The rest is the gauge's.
    std::int64_t look_ns = 0;
    std::uint64_t posted_in_look_bytes = 0;
    double least_ns = std::numeric_limits<double>::max();  // in that look
    double least_before_ns = 0;                            // in the one before

    [[nodiscard]] bool has_run_dry() const { return in_flight_bytes <= posted_in_look_bytes; }
  };

  struct Completion {
    const Timing& timing;
    std::int64_t now_ns;
    std::int64_t unwatched_ns;
    std::uint64_t completed_bytes;  // of its flow
    double retired_bytes;
  };

  void steer(const FabricTerms& terms) { terms_ = terms; }
  void count_busy_flow(Pipe& pipe, bool is_busy);
  // Returns how long that takes the link.
  double note_posted(const Flow& flow, Marks& marks, Pipe& pipe, std::uint64_t bytes,
                     std::int64_t now_ns);
  // Empty if its grant has no mark.
  std::optional<PeerWindow::Sample> read(const Completion& completion, Marks& marks, Pipe& pipe,
                                         const PeerWindow& window);
  // Of the port, if peers share it equally, and so do the flows to each.
  [[nodiscard]] double part_of_flow(const Pipe& pipe) const {
    return 1 / static_cast<double>(std::max<std::size_t>(busy_pipes_ * pipe.busy_flows, 1));
  }

 private:
  [[nodiscard]] double backlog_ns(std::int64_t now_ns) const {
    return backlog_ns_ - static_cast<double>(now_ns - posted_ns_);
  }
  void note_look(std::int64_t now_ns, std::int64_t unwatched_ns);
  void plan_bridge(const Completion& completion, const Pipe& pipe);
  void enter_look(Pipe& pipe) const;
  [[nodiscard]] double most_lateness_ns(const Timing& timing) const;
  [[nodiscard]] double lateness_ns(const Completion& completion, const Pipe& pipe,
                                   const PeerWindow& window) const;

  FabricTerms terms_;
  std::size_t busy_pipes_ = 0;

  // Our port, as if nobody else used it.
  std::int64_t posted_ns_ = 0;
  double backlog_ns_ = 0;  // then
  std::int64_t had_room_ns_ = 0;
  std::int64_t was_idle_ns_ = 0;

  // Our host.
  std::int64_t look_ns_ = 0;       // when it last came back
  std::int64_t away_ns_ = 0;       // before that
  std::int64_t unwatched_ns_ = 0;  // by now
  double found_bytes_ = 0;
  std::int64_t waited_ns_ = 0;  // when it last had time to spare
  double bridge_ns_ = 0;        // the backlog that its absences call for
  std::int64_t bridge_expiry_ns_ = 0;
};

}  // namespace perf_shim
