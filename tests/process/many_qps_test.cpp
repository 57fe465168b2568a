#include <fstream>

#include "support/fixture.hpp"

// It writes the file "transfer-ms", which tests/process/hazards compares between runs.
TEST_CASE("10,000 busy QPs all finish", "[many-qps]") {
  constexpr std::size_t qp_count = 10'000;
  constexpr std::uint32_t depth = 4;
  constexpr std::size_t message_bytes = 32 * 1024UL;
  const rig::Host host(rig::Side::near);
  rig::Buffer source(host, message_bytes);
  const rig::Buffer target(host, message_bytes);
  source.fill(1);
  const auto cq = host.make_cq(depth * qp_count);
  std::vector<rig::Connection> connections;
  std::vector<ibv_qp*> qps;
  while (qps.size() < qp_count) {
    connections.push_back({host, cq.get(), host, cq.get(), {.depth = depth, .receives = 1}});
    qps.insert(qps.end(), {connections.back().near.get(), connections.back().far.get()});
  }

  const auto start = std::chrono::steady_clock::now();
  for (std::size_t request = 0; request < depth * qp_count; ++request) {
    rig::post_write(qps[request % qp_count], request, source.sge(0, message_bytes), target);
  }

  const auto poll_a_few = [](ibv_cq* queue, int wanted, ibv_wc* into) {
    return ibv_poll_cq(queue, std::min(wanted, 16), into);
  };
  const auto completions = rig::collect(cq.get(), depth * qp_count, poll_a_few);
  std::ofstream("transfer-ms") << (std::chrono::steady_clock::now() - start) /
                                      std::chrono::milliseconds(1);

  std::vector<std::uint64_t> finished(qp_count);
  for (const ibv_wc& wc : completions) {
    REQUIRE(wc.status == IBV_WC_SUCCESS);
    REQUIRE(wc.wr_id / qp_count == finished[wc.wr_id % qp_count]++);
  }
  CHECK(std::ranges::equal(source.part(0, message_bytes), target.part(0, message_bytes)));
}
