#include <array>

#include "cases.hpp"
#include "job.hpp"

namespace bench {

double seconds_for_busy_qps(std::size_t qps) {
  constexpr std::uint32_t depth = 4;
  constexpr std::size_t write_bytes = 32 * Job::kib;
  constexpr double patience_seconds = 20;
  const std::size_t requests = depth * qps;
  const Job job;
  const auto cq = job.host.make_cq(static_cast<int>(requests));
  std::vector<rig::Connection> connections;
  while (2 * connections.size() < qps) connections.push_back(job.connect(cq.get(), depth));

  const auto start = Clock::now();
  for (std::uint32_t round = 0; round < depth; ++round) {
    for (const rig::Connection& connection : connections) {
      job.write(connection.near.get(), write_bytes);
      job.write(connection.far.get(), write_bytes);
    }
  }
  std::size_t completed = 0;
  std::array<ibv_wc, 32> completions{};
  while (completed < requests && seconds_since(start) < patience_seconds)
    completed += poll_good(cq.get(), completions);
  rig::require(completed > 0, "nothing completed");
  return seconds_since(start) * static_cast<double>(requests) / static_cast<double>(completed);
}

}  // namespace bench
