#include "bare_queue.hpp"

// Without headroom, the shim cannot signal that request, and never hears of its end.
TEST_CASE_METHOD(Fixture, "a failed QP goes on flushing behind a request that ended unseen") {
  using namespace perf_shim;
  BareBackend nic(near.context.get(), {});
  BareQueue bare(*this, nic);
  bare.headroom.set_spare_entries(0);
  ibv_sge sge = source.sge(0, 64);
  bare.accept(request(IBV_WR_RDMA_WRITE, 0, sge, 0));
  bare.queue.with_backlog([](Backlog& backlog) { backlog.release(); });
  REQUIRE(arrives(64));
  bare.queue.stop();
  rig::move_to(bare.connection.near.get(), IBV_QPS_ERR);

  const std::uint32_t provider_slots = bare.queue.shape().provider.provider_slots;
  for (std::uint64_t wr_id = 1; wr_id < 2UL * provider_slots; ++wr_id) {
    bare.accept(request(IBV_WR_RDMA_WRITE, wr_id, sge));
    std::vector<ibv_wc> visible;
    const auto is_flushed = [&] {
      bare.poll(visible);
      return !visible.empty() && visible.back().wr_id == wr_id;
    };
    REQUIRE(wait_until(is_flushed, 10_s));
  }
}
