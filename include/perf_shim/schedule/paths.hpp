#pragma once

#include <list>
#include <map>

#include "perf_shim/base/indexed_set.hpp"
#include "perf_shim/schedule/gauge.hpp"

namespace perf_shim {

// The flows to one peer, under a fabric target.
struct Destination {
  PeerId id;
  PeerWindow window;
  Gauge::Pipe pipe;
  std::uint32_t write_offs = 0;  // of all that was in flight, since nothing moved
  std::int64_t progress_ns = 0;

  std::list<Flow*> line;  // of those that wait for room
  SetIndex line_index;

  // The flow with the shortest queue, which is then the peer's own.
  const Path* best = nullptr;
  double best_queue_ns = 0;
  std::int64_t best_seen_ns = 0;
};

// One flow's way to its peer.
struct Path {
  Path(Flow& flow, Destination& its_destination) : destination(its_destination), own_entry{&flow} {}

  Destination& destination;
  std::list<Flow*> own_entry;  // while it is not in line
  const std::list<Flow*>::iterator entry = own_entry.begin();
  Gauge::Marks marks;
  std::uint64_t observed_bytes = 0;
  std::uint64_t counted_bytes = 0;  // in the destination's
  std::uint32_t write_offs = 0;     // the destination's, when it last moved

  double window_bytes = max_window_bytes;
  double queue_ns = 0;  // smoothed

  struct Tally {
    std::int64_t time_ns = 0;
    std::uint64_t flow_bytes = 0;
    std::uint64_t port_bytes = 0;
  };
  bool is_moving = false;
  Tally queued_since;             // or the start of the move
  std::int64_t move_ns = 0;       // that the last one took
  std::uint32_t blind_moves = 0;  // in a row, with no sibling faster
  SetIndex moving_index;
};

// The limits that lie beyond the port, for one scheduler. It tells three queues apart:
// - Our own port's, which the gauge leaves out.
// - A peer's, which all flows to that peer meet. Their common window follows it.
// - One path's, which a flow meets beyond that. Its own window follows it, and it may be moved.
class Paths {
 public:
  void add(Flow& flow, const PeerId& peer);
  void remove(Flow& flow);
  // Returns whether they have begun or ceased to apply.
  bool steer(const FabricTerms& terms);
  [[nodiscard]] bool are_applied() const { return terms_.is_applied; }

  // Before the flow takes `progress` on. Returns a flow that has left its line, or null.
  Flow* update(Flow& flow, const Flow::Progress& progress, std::int64_t now_ns);
  [[nodiscard]] bool holds(const Flow& flow) const;
  // Fits a grant to the flow's limits. If there is no room, the flow is held from now on.
  bool admit(Flow& flow, Grant& grant, std::int64_t now_ns);
  void served(Flow& flow, std::uint64_t bytes, std::int64_t now_ns);
  void observe(Flow& flow, const Timing& timing, std::int64_t now_ns, std::int64_t unwatched_ns);
  [[nodiscard]] bool is_congested(const Flow& flow) const {
    return terms_.is_long(flow.path->queue_ns);
  }

  // Calls `place` for the flows whose time has come, or whose peer's window a stuck flow has taken.
  void tend(std::int64_t now_ns, auto place) {
    lines_.for_each([&](Destination& destination) {
      write_off_if_stuck(destination, now_ns);
      if (Flow* flow = release(destination, now_ns)) place(*flow);
    });
  }
  // How soon that should be, while it needs a timer.
  [[nodiscard]] std::int64_t timer_ns(std::int64_t now_ns) const;
  [[nodiscard]] bool needs_timer(std::int64_t now_ns) const { return now_ns < timed_until_ns_; }

  // One that is to take another path, and has drained.
  [[nodiscard]] Flow* next_to_move() const;
  void end_move(Flow& flow, std::int64_t now_ns);

  struct Report {
    HeldBy held_by;
    bool was_needless = false;  // no window has held anything back for a while
  };
  [[nodiscard]] bool are_needless() const { return report_.was_needless; }
  Report report() { return std::exchange(report_, {}); }

 private:
  void leave_line(Path& path);
  Flow* release(Destination& destination, std::int64_t now_ns);
  static void write_off_if_stuck(Destination& destination, std::int64_t now_ns);
  double follow_path(Path& path, double queue_ns, double retired_bytes, std::int64_t now_ns);
  void consider_move(Path& path, std::int64_t now_ns);

  FabricTerms terms_;
  std::map<PeerId, Destination> destinations_;
  std::map<const Flow*, Path> paths_;
  IndexedSet<Destination, &Destination::line_index> lines_;
  IndexedSet<Path, &Path::moving_index> moving_;
  Gauge gauge_;

  std::int64_t timed_until_ns_ = 0;
  std::uint64_t sent_bytes_ = 0;
  double unhindered_ns_ = 0;  // of the link's time, since a window was last full
  Report report_;
};

}  // namespace perf_shim
