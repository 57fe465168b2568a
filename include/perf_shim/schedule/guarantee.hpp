#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace perf_shim {

// Bytes over the time in which the process had work.
struct Throughput {
  double bytes = 0;
  double busy_ns = 0;

  void add(const Throughput& more, double kept_part = 1) {
    bytes = kept_part * bytes + more.bytes;
    busy_ns = kept_part * busy_ns + more.busy_ns;
  }
  [[nodiscard]] double bytes_per_ns() const { return bytes / busy_ns; }
  [[nodiscard]] double bytes_short_of(double bytes_per_ns) const {
    return bytes_per_ns * busy_ns - bytes;
  }
};

// Do no harm: the least window that gets a process the rate that it is owed. Delay misleads, since
// it may be a slow host's, a far peer's, or that of a neighbour who never backs off. Rate does not.
class Guarantee {
 public:
  struct Round {
    Throughput sent;
    double owed_bytes_per_ns;
    double window_bytes;
    double base_delay_ns;
    bool was_held_back;
    bool had_queue;
    bool has_rivals = false;
    bool is_long = false;  // so that no stall explains a low rate
  };

  // Of a search for the rate, in which the window doubles at each stage.
  enum class Finding : std::uint8_t {
    none,
    meets_rivals,  // doubling helps, although there is a queue
    link_is_full,  // doubling only made the queue longer
    host_is_slow,  // neither the window nor the link is what limits it
  };
  Finding settle(const Round& round, std::int64_t now_ns);
  // It may have been refused some of what it asked for.
  void note_window(double bytes) { least_window_bytes_ = std::min(least_window_bytes_, bytes); }
  // What held the rate down may have been mended, so the rates that it has seen prove nothing.
  void start_over() {
    rests_until_ns_ = 0;
    stage_ = {};
    found_bytes_per_ns_ = 0;
  }

  [[nodiscard]] double least_window_bytes() const { return least_window_bytes_; }
  // That it is worth asking for at present.
  [[nodiscard]] double most_bytes_per_ns() const {
    return rests_until_ns_ > 0 ? rested_bytes_per_ns_ : std::numeric_limits<double>::max();
  }
  [[nodiscard]] bool is_searching() const { return search_start_ns_ != 0; }
  // Of the last search.
  [[nodiscard]] double found_bytes_per_ns() const { return found_bytes_per_ns_; }
  [[nodiscard]] std::int64_t search_ns() const { return search_ns_; }

 private:
  struct Stage {
    Throughput sent;
    double growth = 1;
    int short_rounds = 0;
    int rounds_with_queue = 0;  // less those without
  };

  Finding search(const Round& round, bool is_short, std::int64_t now_ns);

  double least_window_bytes_ = 0;
  double credit_bytes_ = 0;
  Stage stage_;
  double found_bytes_per_ns_ = 0;
  std::int64_t search_start_ns_ = 0;
  std::int64_t search_ns_ = 0;
  double rested_bytes_per_ns_ = 0;
  std::int64_t rests_until_ns_ = 0;
};

}  // namespace perf_shim
