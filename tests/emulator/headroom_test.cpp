#include "bare_queue.hpp"

using namespace perf_shim;

TEST_CASE_METHOD(Fixture, "a backlog moves although other QPs hold all of its CQ's headroom") {
  BareBackend nic(near.context.get(), {});
  BareQueue bare(*this, nic);
  bare.headroom.set_spare_entries(0);
  ibv_sge whole = source.sge(0, 2_KiB);
  ibv_sge to_be_cut = source.sge(0, large_bytes);
  bare.accept(request(IBV_WR_RDMA_WRITE, 1, whole, 0));
  bare.accept(request(IBV_WR_RDMA_WRITE, 2, to_be_cut));
  const auto batch = std::make_unique<Batch>();
  const Grant grant{.room_bytes = large_bytes, .whole_bytes = 4_KiB, .piece_bytes = 4_KiB};
  while (bare.status().flows[Direction::outbound].has_work) {
    bare.queue.with_backlog([&](Backlog& backlog) { backlog.issue(grant, {*batch}); });
  }
  REQUIRE_FALSE(bare.status().is_pending);
  CHECK(arrives(large_bytes));
}
