// The ibv_wr_* and ibv_start_poll calls, where the differential test cannot go.
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <thread>

#include "support/fixture.hpp"

namespace {

struct ExtendedFixture : Fixture {
  void add_write(std::uint64_t wr_id) const {
    qp->wr_id = wr_id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp, target.region->rkey, target.address());
  }

  void add_large_write(std::uint64_t wr_id) const {
    add_write(wr_id);
    ibv_wr_set_sge(qp, source.region->lkey, source.address(), large_bytes);
  }

  [[nodiscard]] int refusal() const { return near.is_soft_roce() ? ENOSPC : ENOMEM; }

  rig::Connection connection = connect({.depth = 4, .has_builders = true});
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(connection.near.get());
};

}  // namespace

TEST_CASE_METHOD(ExtendedFixture, "one wrong request drops its whole batch") {
  const bool has_too_many_entries = GENERATE(true, false);
  ibv_wr_start(qp);
  add_large_write(1);
  add_write(2);
  if (has_too_many_entries) {
    const std::vector sges(connection.caps.max_send_sge + 1, source.sge(0, 8));
    ibv_wr_set_sge_list(qp, sges.size(), sges.data());
  } else {
    ibv_wr_set_inline_data(qp, source.bytes.data(), connection.caps.max_inline_data + 1);
  }
  CHECK(ibv_wr_complete(qp) == refusal());
  CHECK(stays_empty(cq.get()));
  CHECK_FALSE(has_arrived(64));

  ibv_wr_start(qp);
  add_large_write(3);
  REQUIRE(ibv_wr_complete(qp) == 0);
  CHECK(succeeds(cq.get(), 3));
}

TEST_CASE_METHOD(ExtendedFixture, "a batch that the queue has no room for is dropped whole") {
  post_stuck_send(connection, 1);
  const std::uint32_t depth = near.is_soft_roce() ? 7 : connection.caps.max_send_wr;
  ibv_wr_start(qp);
  for (std::uint32_t count = 0; count < depth; ++count) add_large_write(2);
  CHECK(ibv_wr_complete(qp) == refusal());
  release_send(connection);
  CHECK(succeeds(cq.get(), 1));
  CHECK(stays_empty(cq.get()));
  CHECK_FALSE(has_arrived(64));
}

TEST_CASE_METHOD(ExtendedFixture, "a batch is refused after a reset, until the QP is ready again",
                 "[emulated]") {
  rig::move_to(connection.near.get(), IBV_QPS_RESET);
  ibv_wr_start(qp);
  add_large_write(1);
  CHECK(ibv_wr_complete(qp) == EINVAL);
  connection.reconnect();
  ibv_wr_start(qp);
  add_large_write(2);
  REQUIRE(ibv_wr_complete(qp) == 0);
  CHECK(succeeds(cq.get(), 2));
}

TEST_CASE_METHOD(ExtendedFixture, "a batch finds the slots of unsignalled work free",
                 "[softroce]") {
  for (int count = 0; count < 3; ++count) write(connection, 0, 64, 0);
  REQUIRE(arrives(64));
  pause(100);
  ibv_wr_start(qp);
  for (std::uint64_t wr_id = 0; wr_id < 7; ++wr_id) add_large_write(wr_id);
  REQUIRE(ibv_wr_complete(qp) == 0);
  for (std::uint64_t wr_id = 0; wr_id < 7; ++wr_id) CHECK(succeeds(cq.get(), wr_id));
}

TEST_CASE_METHOD(Fixture, "a QP without a scatter list sends inline data", "[emulated]") {
  const auto connection = connect({.sges = 0, .has_builders = true});
  ibv_sge sge = source.sge(0, 32);
  const ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 1, sge, IBV_SEND_SIGNALED | IBV_SEND_INLINE);
  REQUIRE(ibv_wr_complete(rig::build(connection.near.get(), &wr)) == 0);
  CHECK(succeeds(cq.get(), 1));
  CHECK(has_arrived(32));
}

TEST_CASE_METHOD(ExtendedFixture, "inline data is taken when it is set", "[emulated]") {
  std::array<char, 6> first{"perf-"};
  std::array<char, 5> second{"shim"};
  ibv_wr_start(qp);
  add_large_write(1);
  add_write(2);
  const std::array buffers{ibv_data_buf{first.data(), 5}, ibv_data_buf{second.data(), 5}};
  ibv_wr_set_inline_data_list(qp, buffers.size(), buffers.data());
  first = {};
  second = {};
  REQUIRE(ibv_wr_complete(qp) == 0);
  CHECK(succeeds(cq.get(), 1));
  CHECK(succeeds(cq.get(), 2));
  CHECK(std::memcmp(target.bytes.data(), "perf-shim", 10) == 0);
}

TEST_CASE_METHOD(ExtendedFixture, "the inline flag does not make an entry inline", "[emulated]") {
  ibv_wr_start(qp);
  qp->wr_id = 1;
  qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
  ibv_wr_rdma_write(qp, target.region->rkey, target.address());
  ibv_wr_set_sge(qp, source.region->lkey, source.address(), large_bytes);
  REQUIRE(ibv_wr_complete(qp) == 0);
  CHECK(succeeds(cq.get(), 1));
  CHECK(has_arrived(large_bytes));
}

TEST_CASE_METHOD(ExtendedFixture, "earlier work completes while a batch is open") {
  write(connection, 1, large_bytes);
  ibv_wr_start(qp);
  add_large_write(2);
  CHECK(succeeds(cq.get(), 1));
  CHECK(qp->wr_id == 2);
  REQUIRE(ibv_wr_complete(qp) == 0);
  CHECK(succeeds(cq.get(), 2));
}

// As when a goroutine moves.
TEST_CASE_METHOD(Fixture, "a batch and a poll may end on another thread") {
  const auto extended = near.make_extended_cq(16);
  auto* cursor = reinterpret_cast<ibv_cq_ex*>(extended.get());
  const auto connection = connect({.has_builders = true}, extended.get());
  ibv_sge sge = source.sge(0, 8);
  const ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 1, sge);
  for (int round = 0; round < 2; ++round) {
    ibv_qp_ex* batch = rig::build(connection.near.get(), &wr);
    std::thread([&] { CHECK(ibv_wr_complete(batch) == 0); }).join();
    ibv_poll_cq_attr attributes{};
    while (ibv_start_poll(cursor, &attributes) == ENOENT) pause(1);
    std::thread([&] { ibv_end_poll(cursor); }).join();
  }
  std::thread([&] {
    write(connection, 2, 8);
    CHECK(rig::collect(extended.get(), 1, rig::poll_extended)[0].wr_id == 2);
  }).join();
}

TEST_CASE_METHOD(ExtendedFixture, "the wr_id field stays the application's between batches") {
  const bool is_set_before_start = GENERATE(true, false);
  qp->wr_flags = IBV_SEND_SIGNALED;
  for (std::uint64_t expected = 1; expected <= 4; ++expected) {
    if (is_set_before_start) ++qp->wr_id;
    ibv_wr_start(qp);
    if (!is_set_before_start) ++qp->wr_id;
    ibv_wr_rdma_write(qp, target.region->rkey, target.address());
    ibv_wr_set_sge(qp, source.region->lkey, source.address(), large_bytes);
    REQUIRE(ibv_wr_complete(qp) == 0);
    bool is_untouched = true;
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(10);
    while (std::chrono::steady_clock::now() < end)
      is_untouched &= std::atomic_ref(qp->wr_id).load() == expected;
    CHECK(is_untouched);
    CHECK(succeeds(cq.get(), expected));
  }
}

TEST_CASE_METHOD(ExtendedFixture, "a window is bound and invalidated in order with large requests",
                 "[softroce]") {
  ibv_mw* window = ibv_alloc_mw(near.pd.get(), IBV_MW_TYPE_2);
  REQUIRE(window != nullptr);
  const ibv_mw_bind_info bind{source.region.get(), source.address(), 64, IBV_ACCESS_REMOTE_READ};
  const std::uint32_t rkey = ibv_inc_rkey(window->rkey);
  write(connection, 1, large_bytes);
  ibv_wr_start(qp);
  add_large_write(2);
  qp->wr_id = 3;
  ibv_wr_bind_mw(qp, window, rkey, &bind);
  window->rkey = rkey;
  qp->wr_id = 4;
  ibv_wr_local_inv(qp, rkey);
  REQUIRE(ibv_wr_complete(qp) == 0);
  CHECK(qp->wr_id == 4);
  for (const std::uint64_t wr_id : {1U, 2U, 3U, 4U}) CHECK(succeeds(cq.get(), wr_id));
  CHECK(ibv_dealloc_mw(window) == 0);
}

TEST_CASE_METHOD(Fixture, "a single-threaded extended CQ shows a split READ as one") {
  ibv_cq_init_attr_ex attributes{.cqe = 4,
                                 .wc_flags = IBV_WC_STANDARD_FLAGS,
                                 .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                 .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
  if (near.is_soft_roce()) attributes.comp_mask = 0;  // it takes no flags
  const auto extended =
      rig::own(ibv_cq_ex_to_cq(ibv_create_cq_ex(near.context.get(), &attributes)));
  CHECK(attributes.cqe == 4);
  const auto connection = connect({}, extended.get());
  ibv_wc none{};
  CHECK(rig::poll_extended(extended.get(), 1, &none) == 0);
  REQUIRE(post(connection, IBV_WR_RDMA_READ, 7, large_bytes) == 0);
  const ibv_wc wc = rig::collect(extended.get(), 1, rig::poll_extended)[0];
  CHECK(wc.wr_id == 7);
  CHECK(wc.opcode == IBV_WC_RDMA_READ);
  CHECK(wc.byte_len == large_bytes);
  CHECK(wc.qp_num == connection.near->qp_num);
}
