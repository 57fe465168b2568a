#include <fstream>

#include "support/fixture.hpp"

namespace {

struct LargestQueues : Fixture {
  LargestQueues() { REQUIRE(ibv_query_device(near.context.get(), &device) == 0); }

  // A provider's limit is below max_qp_wr if a request takes several blocks of its queue.
  [[nodiscard]] std::uint32_t deepest_send_queue() const {
    for (auto depth = static_cast<std::uint32_t>(device.max_qp_wr); depth > 0; depth /= 2) {
      try {
        return connect({.depth = depth}).caps.max_send_wr;
      } catch (const std::system_error&) {
        continue;
      }
    }
    return 0;
  }

  // Fills the send queue before it polls. Each request has a place of its own in the target.
  void check_full_queue(std::uint32_t depth, int cq_entries) const {
    const auto length_of = [](std::uint32_t index) { return index % 256 == 0 ? large_bytes : 64; };
    std::size_t total_bytes = 0;
    for (std::uint32_t index = 0; index < depth; ++index) total_bytes += length_of(index);
    rig::Buffer from(near, total_bytes);
    const rig::Buffer to(far, total_bytes);
    from.fill(depth);
    const auto own_cq = near.make_cq(cq_entries);
    const auto connection = connect({.depth = depth}, own_cq.get());

    std::size_t offset_bytes = 0;
    for (std::uint32_t index = 0; index < depth; ++index) {
      ibv_sge sge = from.sge(offset_bytes, length_of(index));
      ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, index, sge);
      wr.wr.rdma = {to.address(offset_bytes), to.region->rkey};
      REQUIRE(post(connection, wr) == 0);
      offset_bytes += sge.length;
    }
    std::uint64_t expected_id = 0;
    for (const ibv_wc& wc : rig::collect(own_cq.get(), depth)) {
      REQUIRE((wc.status == IBV_WC_SUCCESS && wc.wr_id == expected_id++));
    }
    CHECK(stays_empty(own_cq.get()));
    CHECK(std::ranges::equal(from.part(0, total_bytes), to.part(0, total_bytes)));
  }

  ibv_device_attr device{};
};

}  // namespace

// As NVSHMEM makes it.
TEST_CASE_METHOD(LargestQueues, "the device's largest CQ works", "[largest-cq]") {
  check_full_queue(1024, device.max_cqe);
}

TEST_CASE_METHOD(LargestQueues, "a send queue just above a power of two works", "[deep-queue]") {
  check_full_queue(4097, 4097);
}

// It writes the file "depth", which tests/process/hazards compares between runs.
TEST_CASE_METHOD(LargestQueues, "the deepest send queue works", "[deepest-queue]") {
  const std::uint32_t depth = deepest_send_queue();
  REQUIRE(depth > 4097);
  std::ofstream("depth") << depth << '\n';
  check_full_queue(depth, static_cast<int>(depth));
}
