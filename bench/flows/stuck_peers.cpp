#include <sched.h>

#include <algorithm>
#include <array>

#include "cases.hpp"
#include "job.hpp"

namespace bench {

double write_ms_beside(Stuck kind, std::size_t peers) {
  constexpr double patience_seconds = 5;
  const Job job;
  const auto healthy_cq = job.host.make_cq(8);
  const auto stuck_cq = job.host.make_cq(static_cast<int>(8 * peers));
  const rig::Connection healthy = job.connect(healthy_cq.get(), 4);
  std::vector<rig::Connection> stuck;
  while (stuck.size() < peers) stuck.push_back(job.connect(stuck_cq.get(), 4));

  const auto time_one_write = [&] {
    const auto start = Clock::now();
    job.write(healthy.near.get(), Job::longest_bytes);
    std::array<ibv_wc, 1> wc{};
    while (poll_good(healthy_cq.get(), wc) == 0 && seconds_since(start) < patience_seconds) {
      ibv_poll_cq(stuck_cq.get(), 1, wc.data());
      sched_yield();
    }
    return seconds_since(start);
  };
  for (int warm_up = 0; warm_up < 5; ++warm_up) time_one_write();

  if (kind == Stuck::dead) {
    for (rig::Connection& connection : stuck) connection.far.reset();
  }
  const ibv_wr_opcode opcode = kind == Stuck::dead ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
  for (const rig::Connection& connection : stuck) {
    job.post(connection.near.get(), opcode, 256 * Job::kib, job);
    job.post(connection.near.get(), opcode, 256 * Job::kib, job);
  }
  double longest_seconds = 0;
  for (int sent = 0; sent < 3 && longest_seconds < patience_seconds; ++sent)
    longest_seconds = std::max(longest_seconds, time_one_write());
  return longest_seconds * 1e3;
}

}  // namespace bench
