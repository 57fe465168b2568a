// The emulated NIC must fail where hardware would, or the shim's tests on it prove little.
#include <endian.h>
#include <poll.h>

#include "perf_shim/backend/mlx5/raw_queue.hpp"
#include "perf_shim/base/clock.hpp"
#include "support/fixture.hpp"

using namespace perf_shim;

namespace {

mlx5::PrivateCq::Entry next_entry(mlx5::Loopback& queue) {
  std::optional<mlx5::PrivateCq::Entry> entry;
  wait_until([&] { return (entry = queue.cq().pop()).has_value(); }, 30_s);
  return entry.value();
}

}  // namespace

TEST_CASE_METHOD(Fixture, "keys and bounds are checked before a byte lands") {
  const auto connection = connect();
  ibv_sge sge = source.sge(0, 8192);
  ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 1, sge, 0);
  ibv_wc_status expected = IBV_WC_REM_ACCESS_ERR;
  const rig::Owned<ibv_mr> read_only(
      ibv_reg_mr(far.pd.get(), target.bytes.data(), 8192, IBV_ACCESS_REMOTE_READ));
  SECTION("remote key") { ++wr.wr.rdma.rkey; }
  SECTION("remote end") { wr.wr.rdma.remote_addr += target.region->length - 8191; }
  SECTION("remote start") { --wr.wr.rdma.remote_addr; }
  SECTION("remote rights") { wr.wr.rdma.rkey = read_only->rkey; }
  SECTION("another process's key") {
    sge.lkey = target.region->lkey;
    expected = IBV_WC_LOC_PROT_ERR;
  }
  SECTION("local end") {
    sge.addr += source.region->length - 8191;
    expected = IBV_WC_LOC_PROT_ERR;
  }
  REQUIRE(post(connection, wr) == 0);
  write(connection, 2, 8, 0);
  CHECK(next(cq.get()).status == expected);
  CHECK(next(cq.get()).status == IBV_WC_WR_FLUSH_ERR);
  CHECK(std::ranges::count(target.bytes, 0) == std::ssize(target.bytes));
}

TEST_CASE_METHOD(Fixture, "a receive that is too short fails both ends") {
  const auto connection = connect();
  rig::post_receive(connection.far.get(), 1, target.sge(0, 99));
  REQUIRE(post(connection, IBV_WR_SEND, 2, 100) == 0);
  CHECK(next(far_cq.get()).status == IBV_WC_LOC_LEN_ERR);
  CHECK(next(cq.get()).status == IBV_WC_REM_INV_REQ_ERR);
}

TEST_CASE_METHOD(Fixture, "a CQ overrun is fatal") {
  const auto tiny = near.make_cq(3);
  const auto connection = connect({}, tiny.get());
  for (int count = 0; count < tiny->cqe + 2; ++count) write(connection, 1, 8);
  pollfd events{near.context->async_fd, POLLIN, 0};
  REQUIRE(poll(&events, 1, 30'000) == 1);
  ibv_async_event event{};
  REQUIRE(ibv_get_async_event(near.context.get(), &event) == 0);
  CHECK(event.event_type == IBV_EVENT_CQ_ERR);
  ibv_ack_async_event(&event);

  rig::collect(tiny.get(), static_cast<std::size_t>(tiny->cqe) + 1);
  write(connection, 2, 8);
  CHECK(stays_empty(tiny.get()));
}

TEST_CASE_METHOD(Fixture, "a malformed WQE is an error") {
  mlx5::Loopback queue(near.pd.get(), 0);
  mlx5::ControlWqe wqe =
      mlx5::wait_wqe(queue.number(), queue.cq().number(), mlx5::already_arrived, mlx5::signalled);
  REQUIRE(queue.post(wqe) == 0);
  REQUIRE_FALSE(next_entry(queue).failed);

  SECTION("another QP's number") { wqe.control.qpn_ds ^= htobe32(0x100); }
  SECTION("the wrong size") { wqe.control.qpn_ds ^= htobe32(3); }
  SECTION("an unknown opcode") { wqe.control.opmod_idx_opcode = htobe32(0x7f); }
  SECTION("an opcode modifier") { wqe.control.opmod_idx_opcode |= htobe32(1U << 24U); }
  SECTION("reserved bytes") { wqe.reserved = 1; }
  SECTION("an unknown CQ") { wqe.object_number = htobe32(0xffffff); }
  SECTION("an ENABLE for a QP that is not managed") {
    wqe = mlx5::enable_wqe(queue.number(), queue.number(), 1, 0);
  }
  REQUIRE(queue.post(wqe) == 0);
  const auto entry = next_entry(queue);
  CHECK(entry.failed);
  CHECK(entry.syndrome == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

TEST_CASE_METHOD(Fixture, "a WAIT for CQE zero is not a 0_WAIT") {
  mlx5::Loopback queue(near.pd.get(), 0);
  const auto wqe = mlx5::wait_wqe(queue.number(), queue.cq().number(), 0, mlx5::signalled);
  REQUIRE(queue.post(wqe) == 0);
  pause(50);
  CHECK_FALSE(queue.cq().pop());
}
