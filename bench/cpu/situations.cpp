#include "situations.hpp"

#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>

namespace bench {
namespace {

class Situations {
 public:
  Situations(const Operation& operation, const rig::Host& host, Meter& meter)
      : operation_(operation), host_(host), meter_(meter) {}

  // One QP, in bursts.
  void busy() {
    constexpr int burst = 64;
    const Sender sender = add_with_own_cq(1024);
    for (int round = -10; round < 200; ++round) {
      if (round == 0) meter_.start();
      operation_.run(sender, burst);
    }
  }

  // The first call on each new QP and CQ. Another QP has paid for the process's lazy binding.
  void fresh() {
    operation_.run(add_with_own_cq(shallow_depth), 1);
    meter_.start();
    for (int made = 0; made < 64; ++made) operation_.run(add_with_own_cq(shallow_depth), 1);
  }

  // The first call on each QP after the whole process has been quiet.
  void quiet(int qp_count) {
    std::vector<Sender> senders;
    while (std::ssize(senders) < qp_count) senders.push_back(add_with_own_cq(shallow_depth));
    visit(senders);
    meter_.start();
    for (int round = 0; round < 2; ++round) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1200));
      visit(senders);
    }
  }

  // Each of 10,000 QPs in turn, on one CQ.
  void crowd() {
    ibv_cq* cq = add_cq(1024);
    std::vector<Sender> senders;
    while (senders.size() < 10'000) {
      const rig::Connection& connection = connect(cq, shallow_depth);
      senders.push_back({connection.near.get(), cq});
      senders.push_back({connection.far.get(), cq});
    }
    visit(senders);
    meter_.start();
    visit(senders);
  }

 private:
  static constexpr int shallow_depth = 16;

  void visit(const std::vector<Sender>& senders) const {
    for (const Sender sender : senders) operation_.run(sender, 1);
  }

  ibv_cq* add_cq(int entries) {
    cqs_.push_back(operation_.has_extended_cq ? host_.make_extended_cq(entries)
                                              : host_.make_cq(entries));
    return cqs_.back().get();
  }

  const rig::Connection& connect(ibv_cq* cq, int depth) {
    return connections_.emplace_back(host_, cq, host_, cq,
                                     rig::QpOptions{.depth = static_cast<std::uint32_t>(depth),
                                                    .sges = 1,
                                                    .receives = 1,
                                                    .has_builders = operation_.has_builders});
  }

  Sender add_with_own_cq(int depth) {
    ibv_cq* cq = add_cq(depth);
    return {connect(cq, depth).near.get(), cq};
  }

  const Operation& operation_;
  const rig::Host& host_;
  Meter& meter_;
  std::vector<rig::Owned<ibv_cq>> cqs_;
  std::vector<rig::Connection> connections_;
};

}  // namespace

void run_in(std::string_view situation, const Operation& operation, const rig::Host& host,
            Meter& meter) {
  Situations situations(operation, host, meter);
  if (situation == "busy") return situations.busy();
  if (situation == "fresh") return situations.fresh();
  if (situation == "quiet") return situations.quiet(16);
  // A lone QP bears all that it costs to rouse the process.
  if (situation == "waking") return situations.quiet(1);
  if (situation == "crowd") return situations.crowd();
  throw std::invalid_argument("there is no situation " + std::string(situation));
}

}  // namespace bench
