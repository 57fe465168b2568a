#include <array>
#include <thread>

#include "cases.hpp"
#include "job.hpp"

namespace bench {
namespace {

class Link {
 public:
  explicit Link(const Route& route) : job_(route.from), peer_(route.to) {
    ibv_req_notify_cq(cq_.get(), 0);
  }

  void post(ibv_wr_opcode opcode, std::size_t bytes) const {
    job_.post(connection_.near.get(), opcode, bytes, peer_);
  }

  void await_one() const {
    std::array<ibv_wc, 1> wc{};
    while (poll_good(cq_.get(), wc) == 0) {
      ibv_cq* cq = nullptr;
      void* context = nullptr;
      rig::require(ibv_get_cq_event(channel_.get(), &cq, &context) == 0, "cannot wait");
      ibv_ack_cq_events(cq, 1);
      ibv_req_notify_cq(cq, 0);
    }
  }

 private:
  const Job job_;
  const Job peer_;
  const rig::Owned<ibv_comp_channel> channel_ =
      rig::own(ibv_create_comp_channel(job_.host.context.get()));
  const rig::Owned<ibv_cq> cq_ = job_.host.make_cq(64, channel_.get());
  const rig::Owned<ibv_cq> peer_cq_ = peer_.host.make_cq(1);
  const rig::Connection connection_{job_.host, cq_.get(), peer_.host, peer_cq_.get(), {.sges = 1}};
};

}  // namespace

double stream_mbps(const Route& route, bool reads) {
  constexpr std::size_t message_bytes = 64 * Job::kib;
  constexpr int depth = 8;
  const Link link(route);
  const ibv_wr_opcode opcode = reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
  for (int posted = 0; posted < depth; ++posted) link.post(opcode, message_bytes);
  const auto stream_until = [&, start = Clock::now()](double seconds) {
    std::size_t messages = 0;
    for (; seconds_since(start) < seconds; ++messages) {
      link.await_one();
      link.post(opcode, message_bytes);
    }
    return messages;
  };
  stream_until(route.seconds / 2);
  const auto middle = Clock::now();
  const std::size_t messages = stream_until(route.seconds);
  return static_cast<double>(messages * message_bytes) * 8 / seconds_since(middle) / 1e6;
}

double probe_mean_ms(const Route& route) {
  const Link link(route);
  double total_seconds = 0;
  int samples = 0;
  for (const auto start = Clock::now(); seconds_since(start) < route.seconds || samples == 0;) {
    // At times of its own, so that quick ones are no more common than slow ones.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const auto posted = Clock::now();
    link.post(IBV_WR_RDMA_WRITE, 16);
    link.await_one();
    if (seconds_since(start) < route.seconds / 2) continue;
    total_seconds += seconds_since(posted);
    ++samples;
  }
  return 1e3 * total_seconds / samples;
}

}  // namespace bench
