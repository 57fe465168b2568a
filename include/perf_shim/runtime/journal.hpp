#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/host/record.hpp"
#include "perf_shim/log/cadence.hpp"
#include "perf_shim/log/decision_log.hpp"
#include "perf_shim/queue/port.hpp"
#include "perf_shim/schedule/classifier.hpp"
#include "perf_shim/schedule/policy.hpp"

namespace perf_shim {

// Turns one port's state into log events: those that change it, at a pace that people can read.
class Journal {
 public:
  // A bulk tenant beside us.
  struct Sender {
    std::string tenant;
    double bytes_per_ns = 0;
    bool is_held_back = false;
  };

  Journal(DecisionLog& log, std::string device, int port, const Settings& settings)
      : log_(log),
        device_(std::move(device)),
        port_(port),
        weight_(settings.weight),
        rate_cap_bytes_per_ns_(settings.rate_cap_bytes_per_ns),
        mode_(settings.mode) {}

  [[nodiscard]] bool is_on() const { return log_.is_on(); }

  void note_rulings(const Rulings& rulings);
  void note_class(const Classifier& classifier, const PerDirection<Traffic>& traffic);
  // Returns whether protection has yielded anew.
  bool note_window(Direction direction, const Decision& decision, const Scheduler::Report& report,
                   const Scheduler::Sizes& sizes, const Load& load, std::int64_t now_ns);
  void note_turns(const Counters& counters, std::int64_t now_ns, bool is_last);
  void note_peer(Direction direction, const HeldBy& held_by, std::int64_t now_ns);
  void note_moves(std::uint64_t moves, std::int64_t now_ns, bool is_last);
  void note_delay(const Record::Delay& delay, std::uint64_t samples, std::int64_t interval_ns,
                  std::span<const Sender> senders);

 private:
  struct Logged {
    Regime regime = Regime::light;
    std::uint64_t window_bytes = 0;
    std::uint64_t piece_bytes = 0;
    double bytes_per_ns = 0;
    std::int64_t time_ns = 0;
    bool foreign_queue = false;
    Yield yield = Yield::none;
    std::int64_t yield_ns = 0;
    HeldBy held_by;
    std::int64_t held_by_ns = 0;
  };

  void write(std::string_view event, Fields fields) {
    log_.write(event, fields, {{"device", device_}, {"port", port_}});
  }

  DecisionLog& log_;
  std::string device_;
  int port_;
  double weight_;
  double rate_cap_bytes_per_ns_;
  Mode mode_;
  TenantClass class_ = TenantClass::idle;
  PerDirection<Logged> logged_;
  std::uint64_t moves_ = 0;
  std::int64_t moves_logged_ns_ = 0;
  Counters turns_;
  std::int64_t turns_since_ns_ = monotonic_ns();
};

}  // namespace perf_shim
