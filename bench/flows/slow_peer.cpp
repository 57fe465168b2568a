#include <sched.h>

#include <array>
#include <functional>

#include "cases.hpp"
#include "job.hpp"

namespace bench {
namespace {

constexpr std::size_t message_bytes = 64 * Job::kib;

struct SlowFlow {
  std::uint32_t depth;
  std::function<void()> post;
  // Called at every poll, with the time since the flow began.
  std::function<void(double seconds)> consume = [](double) {};
};

// The fast flow runs alone at first, so that the shim has learned its rate when the slow one
// starts.
double fast_mbps_beside(const SlowFlow& slow, const Job& job, ibv_cq* cq) {
  constexpr double alone_seconds = 1;
  constexpr double together_seconds = 2.5;
  const rig::Connection fast = job.connect(cq, 16);
  const auto stream_for = [&](double duration_seconds, bool is_slow_running) {
    std::size_t messages = 0;
    std::array<ibv_wc, 1> wc{};
    for (const auto start = Clock::now(); seconds_since(start) < duration_seconds;) {
      if (is_slow_running) slow.consume(seconds_since(start));
      if (poll_good(cq, wc) == 0) {
        sched_yield();
      } else if (wc[0].wr_id == fast.near->qp_num) {
        job.write(fast.near.get(), message_bytes);
        ++messages;
      } else {
        slow.post();
      }
    }
    return static_cast<double>(messages * message_bytes) * 8 / duration_seconds / 1e6;
  };
  for (int posted = 0; posted < 8; ++posted) job.write(fast.near.get(), message_bytes);
  stream_for(alone_seconds, false);
  for (std::uint32_t posted = 0; posted < slow.depth; ++posted) slow.post();
  return stream_for(together_seconds, true);
}

}  // namespace

double mbps_beside_slow_consumer() {
  constexpr std::uint32_t depth = 256;
  constexpr double period_seconds = 1e-3;
  const Job job;
  const auto cq = job.host.make_cq(1024);
  const auto consumer_cq = job.host.make_cq(1024);
  const rig::Connection connection(job.host, cq.get(), job.host, consumer_cq.get(),
                                   {.depth = depth, .sges = 1});
  double due_seconds = 0;
  std::size_t receives = 0;
  const auto consume = [&](double seconds) {
    if (seconds < due_seconds) return;
    due_seconds += period_seconds;
    std::array<ibv_wc, 4> received{};
    receives -= poll_good(consumer_cq.get(), received);
    if (receives == received.size()) return;
    rig::post_receive(connection.far.get(), 0, job.target.sge(0, message_bytes));
    ++receives;
  };
  const auto post = [&] { job.post(connection.near.get(), IBV_WR_SEND, message_bytes, job); };
  return fast_mbps_beside({depth, post, consume}, job, cq.get());
}

double mbps_beside_slow_link() {
  constexpr std::uint32_t depth = 16;
  const Job job;
  const Job peer(rig::Side::far);
  rig::require(job.host.context->device != peer.host.context->device, "there is only one device");
  const auto cq = job.host.make_cq(1024);
  const auto peer_cq = peer.host.make_cq(1);
  const rig::Connection connection(job.host, cq.get(), peer.host, peer_cq.get(),
                                   {.depth = depth, .sges = 1});
  const auto post = [&] {
    job.post(connection.near.get(), IBV_WR_RDMA_WRITE, message_bytes, peer);
  };
  return fast_mbps_beside({depth, post}, job, cq.get());
}

}  // namespace bench
