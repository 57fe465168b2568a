#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "perf_shim/config/settings.hpp"
#include "perf_shim/host/board.hpp"
#include "perf_shim/queue/port.hpp"
#include "perf_shim/runtime/account.hpp"
#include "perf_shim/runtime/delay_watch.hpp"
#include "perf_shim/runtime/journal.hpp"
#include "perf_shim/runtime/tally.hpp"
#include "perf_shim/schedule/respite.hpp"
#include "perf_shim/schedule/review_budget.hpp"

namespace perf_shim {

struct Tenant {
  std::string name;
  std::uint64_t id;
};

struct PortName {
  std::string board_key;
  std::string device;
  int number;
  Link link;
};

// Runs the policy for one port, off the data path: classes the traffic, exchanges records with
// the neighbours, and steers the port.
class Coordinator : Pinned {
 public:
  static constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();

  Coordinator(const PortName& name, const Settings& settings, const Tenant& tenant,
              DecisionLog& log, Backstop& backstop);

  Port& port() { return port_; }

  void review(Board& board, Tally& tally, std::int64_t now_ns);
  void retire(Board& board, Tally& tally);  // holds nothing back from now on, and leaves the board

  [[nodiscard]] bool protects() const {
    return std::ranges::any_of(record_.status.values, [](const Record::Status& each) {
      return each.regime == Regime::protect;
    });
  }
  [[nodiscard]] bool is_in_contention() const {
    return record_.mode != Mode::off &&
           std::ranges::any_of(decisions_.values, [](const Decision& each) {
             return is_paced(each.directive.regime);
           });
  }

  // Whether news of the neighbours is worth a wake-up.
  [[nodiscard]] bool is_listening() const {
    return next_review_ns_ != never && !budget_.is_spent();
  }
  void take_news(Board& board);
  void move_paths();  // needs the supervisor's mutex
  // Rivals leave a hungry process its share, so they must soon hear when it stops.
  [[nodiscard]] std::int64_t next_review_ns() const {
    return holds_claim_ && !port_.has_pending_work() ? 0 : next_review_ns_;
  }

 private:
  // Traffic since the rates were last worked out.
  struct Sample {
    Traffic traffic;
    Traffic unmanaged;
    bool hungry = false;
    bool capped = false;
    std::int64_t busy_ns = 0;
    std::int64_t steady_ns = 0;  // over the earlier samples too
    std::int64_t since_ns = 0;
    double noted_bytes_per_ns = 0;
    double small_bytes_per_ns = 0;  // on managed QPs
    std::uint64_t mean_request_bytes = 0;
    bool flooding = false;
    double capacity_bytes_per_ns = 0;
    Respite respite;
    bool is_aside = false;
    std::int64_t heeds_fabric_from_ns = 0;
  };

  bool measure(Direction direction, const Port::Report& report, std::int64_t now_ns);
  void adjust_interval(bool changed, bool rate_moved);
  void plan_review(std::int64_t now_ns, std::int64_t interval_ns);
  void classify(const Port::Report& report, std::int64_t now_ns);
  int read_board(Board& board, std::int64_t now_ns);
  [[nodiscard]] bool waits_for_small_requests() const;
  Totals count(const Port::Report& report, std::int64_t now_ns);
  void watch_delays(const Delays& samples, Totals& totals, std::int64_t now_ns);
  [[nodiscard]] bool may_keep_decisions() const;
  void describe(const Port::Report& report, std::int64_t now_ns);
  void steer(bool is_idle);
  [[nodiscard]] FabricTerms fabric_terms(Direction direction) const;
  [[nodiscard]] PerDirection<Decision> decide_all() const;

  const std::string board_key_;
  const Link link_;
  const Settings& settings_;
  Port port_;
  Journal journal_;
  DelayWatch delays_{journal_};
  Account account_{board_key_, link_};
  Classifier classifier_;
  Classifier qp_classifier_{std::nullopt};
  ReviewBudget budget_;
  Record record_;
  PerDirection<Sample> samples_;
  PerDirection<Decision> decisions_;
  std::vector<Presence> neighbours_;
  std::int64_t interval_ns_ = 0;
  std::int64_t next_review_ns_ = never;
  std::int64_t last_read_ns_ = 0;
  std::int64_t reviewed_ns_ = 0;
  std::int64_t wall_offset_ns_ = 0;
  bool moves_paths_ = settings_.spread_paths == SpreadPaths::move;
  bool has_moved_a_path_ = false;
  std::uint64_t moves_ = 0;  // since the last review
  int patience_ = 0;
  bool has_new_grounds_ = true;  // for deciding
  bool holds_claim_ = false;
  bool retired_ = false;
};

}  // namespace perf_shim
