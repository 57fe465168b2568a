#include "perf_shim/runtime/journal.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "perf_shim/config/values.hpp"

namespace perf_shim {
namespace {

constexpr std::int64_t routine_interval_ns = 1_s;
constexpr std::int64_t first_rate_ns = 200_ms;

double rounded(double value, double scale) { return std::round(value * scale) / scale; }
double to_us(std::int64_t duration_ns) { return static_cast<double>(duration_ns) / 1_us; }
double to_gbps(double bytes_per_ns) { return rounded(bytes_per_ns * 8, 1e6); }

template <class Number>
bool differ_by_half(Number first, Number second) {
  return 2 * std::max(first, second) > 3 * std::min(first, second);
}

std::string_view reason_for(Yield yield) {
  if (yield == Yield::host_is_away)
    return "the job comes back too late for a short window, and the NIC cannot keep the pace";
  return yield == Yield::rate_falls_short
             ? "a shorter queue would cost the job more than a tenth of its share"
             : "scheduling itself would cost the job more than a tenth of its share";
}

std::string_view reason_for(Congestion congestion) {
  return std::array{"its queue no longer holds the job back",
                    "a queue at this peer, or on all paths to it",
                    "a queue on the path of some QPs to this peer",
                    "backing off did not shorten the queue, so others do not heed it, and the job "
                    "takes its share"}[static_cast<std::size_t>(congestion)];
}

}  // namespace

void Journal::note_rulings(const Rulings& rulings) {
  const auto note_setting = [this](auto setting, auto value, auto previous, auto reason) {
    write("set",
          {{"setting", setting}, {"value", value}, {"previous", previous}, {"reason", reason}});
  };
  const auto& [weight, mode, cap] = rulings;
  if (const double previous = std::exchange(rate_cap_bytes_per_ns_, cap.value);
      previous != cap.value) {
    note_setting("rate_cap", rate_cap_text(cap.value), rate_cap_text(previous), cap.reason);
    for (Logged& logged : logged_.values) logged.window_bytes = 0;  // it names the cap
  }
  if (const double previous = std::exchange(weight_, weight.value); previous != weight_) {
    note_setting("weight", decimal(weight_), decimal(previous), weight.reason);
  }
  if (const Mode previous = std::exchange(mode_, mode.value); previous != mode_) {
    note_setting("mode", name_of(mode_), name_of(previous), mode.reason);
    // What was decided but not applied is news once it is.
    if (is_passive(previous)) logged_ = {};
  }
}

void Journal::note_class(const Classifier& classifier, const PerDirection<Traffic>& traffic) {
  const TenantClass previous = std::exchange(class_, classifier.tenant_class());
  if (previous == class_) return;
  Traffic total = traffic[Direction::outbound];
  total.merge(traffic[Direction::inbound]);
  write("class", {{"class", name_of(class_)},
                  {"previous", name_of(previous)},
                  {"reason", classifier.reason()},
                  {"small_requests", total.small_requests},
                  {"large_requests", total.large_requests},
                  {"peak_large_bytes", total.peak_large_bytes},
                  {"peak_requests", total.peak_requests}});
}

bool Journal::note_window(Direction direction, const Decision& decision,
                          const Scheduler::Report& report, const Scheduler::Sizes& sizes,
                          const Load& load, std::int64_t now_ns) {
  if (mode_ == Mode::off) return false;
  const bool applied = mode_ != Mode::observe;
  Logged& logged = logged_[direction];
  const Regime regime = decision.directive.regime;
  // A regime that was declared in advance is of no interest until there is traffic for it.
  if (!load.bulk && logged.regime == Regime::light) return false;
  if ((regime == Regime::protect) != (logged.regime == Regime::protect)) {
    write("protection", {{"direction", name_of(direction)},
                         {"state", regime == Regime::protect ? "on" : "off"},
                         {"reason", decision.reason},
                         {"protected_processes", decision.protected_processes},
                         {"applied", applied}});
  }

  const bool moved = differ_by_half(sizes.window_bytes, logged.window_bytes) ||
                     differ_by_half(sizes.piece_bytes, logged.piece_bytes);
  // A regime begins before there is a rate to tell of, and one that is only observed has no window
  // that would move.
  const bool rate_is_news = (!applied || logged.bytes_per_ns == 0) && load.bytes_per_ns > 0 &&
                            differ_by_half(load.bytes_per_ns, logged.bytes_per_ns);
  const std::int64_t interval_ns =
      rate_is_news && !applied && logged.bytes_per_ns == 0 ? first_rate_ns : routine_interval_ns;
  if (regime != logged.regime ||
      (load.bulk && (moved || rate_is_news) && now_ns - logged.time_ns >= interval_ns)) {
    logged.bytes_per_ns = load.bytes_per_ns;
    std::tie(logged.regime, logged.window_bytes, logged.piece_bytes, logged.time_ns) =
        std::tie(regime, sizes.window_bytes, sizes.piece_bytes, now_ns);
    write("window", {{"direction", name_of(direction)},
                     {"regime", name_of(regime)},
                     {"reason", decision.reason},
                     {"window_bytes", sizes.window_bytes},
                     {"piece_bytes", sizes.piece_bytes},
                     {"share", rounded(decision.directive.share, 1e4)},
                     {"bulk_tenants", decision.bulk_tenants},
                     {"running_qps", report.running_flows},
                     {"paused_qps", report.paused_flows},
                     {"delay_us", to_us(report.delay_ns)},
                     {"base_delay_us", to_us(report.base_delay_ns)},
                     {"gbps", to_gbps(load.bytes_per_ns)},
                     {"cap_gbps", to_gbps(decision.directive.cap_bytes_per_ns)},
                     {"port_gbps", to_gbps(decision.port_bytes_per_ns)},
                     {"applied", applied}});
  }

  const bool may_repeat = logged.yield_ns == 0 || now_ns - logged.yield_ns >= routine_interval_ns;
  const bool has_yielded = may_repeat &&
                           std::exchange(logged.yield, report.yield) != report.yield &&
                           report.yield != Yield::none;
  if (has_yielded) {
    logged.yield_ns = now_ns;
    write("yielded", {{"direction", name_of(direction)},
                      {"reason", reason_for(report.yield)},
                      {"window_bytes", sizes.window_bytes},
                      {"delay_us", to_us(report.delay_ns)}});
  }

  if (!std::exchange(logged.foreign_queue, report.sees_foreign_queue) &&
      report.sees_foreign_queue) {
    write("foreign_queue",
          {{"direction", name_of(direction)},
           {"reason", "backing off does not lower the delay, so this is the new baseline"},
           {"base_delay_us", to_us(report.base_delay_ns)}});
  }
  return has_yielded;
}

// Only giving up is logged at once: the rest can change with every burst.
void Journal::note_peer(Direction direction, const HeldBy& held_by, std::int64_t now_ns) {
  Logged& logged = logged_[direction];
  const bool is_news =
      held_by.congestion != logged.held_by.congestion ||
      (held_by.congestion != Congestion::none && held_by.peer != logged.held_by.peer);
  const bool is_urgent =
      logged.held_by_ns == 0 || (held_by.congestion == Congestion::foreign &&
                                 logged.held_by.congestion != Congestion::foreign);
  if (!is_news || (!is_urgent && now_ns - logged.held_by_ns < routine_interval_ns)) return;
  write("peer", {{"direction", name_of(direction)},
                 {"peer", text_of(held_by.congestion == Congestion::none ? logged.held_by.peer
                                                                         : held_by.peer)},
                 {"queue", name_of(held_by.congestion)},
                 {"reason", reason_for(held_by.congestion)},
                 {"queue_us", to_us(held_by.queue_ns)}});
  logged.held_by = held_by;
  logged.held_by_ns = now_ns;
}

void Journal::note_moves(std::uint64_t moves, std::int64_t now_ns, bool is_last) {
  moves_ += moves;
  if (moves_ == 0 || (!is_last && now_ns - moves_logged_ns_ < routine_interval_ns)) return;
  moves_logged_ns_ = now_ns;
  write("moves", {{"moves", std::exchange(moves_, 0)}, {"reason", "the path of a QP stayed slow"}});
}

void Journal::note_delay(const Record::Delay& delay, std::uint64_t samples,
                         std::int64_t interval_ns, std::span<const Sender> senders) {
  std::vector<std::vector<Field>> objects;
  objects.reserve(senders.size());
  for (const Sender& sender : senders) {
    objects.push_back({{"tenant", sender.tenant},
                       {"gbps", to_gbps(sender.bytes_per_ns)},
                       {"applied", sender.is_held_back}});
  }
  write("delay", {{"mean_us", to_us(delay.mean_ns)},
                  {"worst_us", to_us(delay.most_ns)},
                  {"least_us", to_us(delay.least_ns)},
                  {"samples", samples},
                  {"interval_us", to_us(interval_ns)},
                  {"senders", objects}});
}

void Journal::note_turns(const Counters& counters, std::int64_t now_ns, bool is_last) {
  turns_ += counters;
  const bool happened = turns_.pauses + turns_.resumes + turns_.stalls > 0;
  if (happened && !is_last && now_ns - turns_since_ns_ < routine_interval_ns) return;
  if (happened) {
    write("turns",
          {{"reason", turns_.stalls > 0 ? "a QP made no progress and lost its turn"
                                        : "more QPs have work than the tenant may run at once"},
           {"pauses", turns_.pauses},
           {"resumes", turns_.resumes},
           {"enables", turns_.enables},
           {"stalls", turns_.stalls},
           {"interval_us", to_us(now_ns - turns_since_ns_)}});
  }
  turns_ = {};
  turns_since_ns_ = now_ns;
}

}  // namespace perf_shim
