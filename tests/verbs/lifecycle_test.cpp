#include <malloc.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <map>

#include "support/child.hpp"
#include "support/fixture.hpp"

namespace {

long entries_in(const char* directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

}  // namespace

TEST_CASE_METHOD(Fixture, "moving to ERR flushes each request once, in order") {
  const auto connection = connect();
  post_stuck_send(connection, 0);
  for (std::uint64_t wr_id = 1; wr_id < 6; ++wr_id) write(connection, wr_id, large_bytes, 0);
  rig::move_to(connection.near.get(), IBV_QPS_ERR);
  write(connection, 6, large_bytes, 0);
  for (std::uint64_t wr_id = 0; wr_id <= 6; ++wr_id) {
    const ibv_wc wc = next(cq.get());
    CHECK(wc.wr_id == wr_id);
    CHECK(wc.status == IBV_WC_WR_FLUSH_ERR);
  }
  CHECK(stays_empty(cq.get()));
}

TEST_CASE_METHOD(Fixture, "a CQ that just fits the application's work survives a flush") {
  constexpr int qp_count = 40;
  const auto tight = near.make_cq(2 * qp_count);
  std::vector<rig::Connection> connections;
  connections.reserve(qp_count);
  for (int index = 0; index < qp_count; ++index) {
    const auto& connection = connections.emplace_back(connect({.depth = 2}, tight.get()));
    REQUIRE(post(connection, IBV_WR_SEND, 1, 8) == 0);
    write(connection, 2, large_bytes);
  }
  pause(300);  // for each stuck QP in turn to be given pieces
  for (const auto& connection : connections) rig::move_to(connection.near.get(), IBV_QPS_ERR);
  pause(50);
  std::map<std::uint32_t, std::vector<std::uint64_t>> by_qp;
  for (const ibv_wc& wc : rig::collect(tight.get(), 2UL * qp_count))
    by_qp[wc.qp_num].push_back(wc.wr_id);
  for (const auto& [number, wr_ids] : by_qp) CHECK(wr_ids == std::vector<std::uint64_t>{1, 2});
  CHECK(stays_empty(tight.get()));
}

TEST_CASE_METHOD(Fixture, "a reset drops all work and leaves the QP as new") {
  const auto connection = connect({.depth = 4});
  post_stuck_send(connection, 1);
  write(connection, 2, large_bytes);
  connection.reconnect();
  CHECK(stays_empty(cq.get()));
  CHECK_FALSE(has_arrived(64));
  for (std::uint64_t wr_id = 0; wr_id < 4; ++wr_id) write(connection, wr_id, large_bytes);
  for (std::uint64_t wr_id = 0; wr_id < 4; ++wr_id) CHECK(succeeds(cq.get(), wr_id));
}

TEST_CASE_METHOD(Fixture, "a destroyed QP's completions go as the provider decides") {
  const auto survivor = connect();
  {
    const auto doomed = connect();
    write(doomed, 1, large_bytes);
    post_stuck_send(doomed, 2);
    write(doomed, 3, large_bytes);
    REQUIRE(arrives(large_bytes));
    pause(100);
  }
  write(survivor, 4, large_bytes);
  if (near.is_soft_roce()) CHECK(succeeds(cq.get(), 1));
  CHECK(succeeds(cq.get(), 4));
  CHECK(stays_empty(cq.get()));
}

TEST_CASE_METHOD(Fixture, "SQD holds new work until the QP is ready again", "[emulated]") {
  const auto connection = connect();
  rig::move_to(connection.near.get(), IBV_QPS_SQD);
  write(connection, 1, large_bytes);
  CHECK(stays_empty(cq.get()));
  rig::move_to(connection.near.get(), IBV_QPS_RTS);
  write(connection, 2, large_bytes);
  CHECK(succeeds(cq.get(), 1));
  CHECK(succeeds(cq.get(), 2));
}

TEST_CASE_METHOD(Fixture, "work whose region was deregistered fails", "[emulated]") {
  const auto connection = connect();
  rig::Buffer doomed(near, large_bytes);
  ibv_sge sge = doomed.sge(0, large_bytes);
  post_stuck_send(connection, 1);
  REQUIRE(post(connection, request(IBV_WR_RDMA_WRITE, 2, sge)) == 0);
  doomed.region.reset();
  release_send(connection);
  CHECK(succeeds(cq.get(), 1));
  const ibv_wc wc = next(cq.get());
  CHECK(wc.wr_id == 2);
  CHECK(wc.status == IBV_WC_LOC_PROT_ERR);
}

// Under a rate cap, the shim holds the WRITE back for longer than a key takes to come round.
TEST_CASE_METHOD(Fixture, "work never reads a later region that has its key",
                 "[emulated][recycled-key]") {
  constexpr std::uint8_t later_data = 0xee;
  const auto connection = connect();
  rig::Buffer reused(near, large_bytes);
  release_send(connection);
  REQUIRE(post(connection, IBV_WR_SEND, 1, large_bytes) == 0);
  REQUIRE(succeeds(cq.get(), 1));
  ibv_sge sge = reused.sge(0, large_bytes);
  REQUIRE(post(connection, request(IBV_WR_RDMA_WRITE, 2, sge)) == 0);

  reused.region.reset();
  std::ranges::fill(reused.bytes, later_data);
  for (int made = 0; made < 256; ++made) {
    reused.region.reset();
    reused.region = rig::own(ibv_reg_mr(near.pd.get(), reused.bytes.data(), large_bytes, 0));
  }
  REQUIRE(reused.region->lkey == sge.lkey);

  const ibv_wc wc = next(cq.get());
  CHECK((wc.wr_id == 2 && (wc.status == IBV_WC_SUCCESS || wc.status == IBV_WC_LOC_PROT_ERR)));
  CHECK(std::ranges::count(target.part(0, large_bytes), later_data) == 0);
}

TEST_CASE_METHOD(Fixture, "a CQ that is in use cannot be destroyed, and keeps working") {
  const auto connection = connect();
  CHECK(ibv_destroy_cq(cq.get()) == EBUSY);
  write(connection, 1, large_bytes);
  CHECK(succeeds(cq.get(), 1));
}

TEST_CASE_METHOD(Fixture, "a CQ can be resized under load", "[softroce]") {
  const auto connection = connect();
  write(connection, 1, large_bytes);
  REQUIRE(ibv_resize_cq(cq.get(), 1000) == 0);
  CHECK(cq->cqe >= 1000);
  CHECK(succeeds(cq.get(), 1));
}

TEST_CASE_METHOD(Fixture, "QPs come and go while another thread works on their CQ") {
  const auto steady = connect();
  const std::jthread churn([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) write(connect(), 0, large_bytes, 0);
  });
  for (std::uint64_t wr_id = 1; wr_id <= 20; ++wr_id) {
    write(steady, wr_id, large_bytes / 4);
    REQUIRE(succeeds(cq.get(), wr_id));
  }
}

TEST_CASE("closing the last device gives back every descriptor and thread") {
  const auto use_a_device = [] {
    const Fixture fixture;
    const auto connection = fixture.connect();
    fixture.write(connection, 1, Fixture::large_bytes);
  };
  use_a_device();
  Fixture::pause(20);  // a joined thread stays listed for a moment
  const auto descriptors = entries_in("/proc/self/fd");
  const auto threads = entries_in("/proc/self/task");
  use_a_device();
  Fixture::pause(20);
  CHECK(entries_in("/proc/self/fd") == descriptors);
  CHECK(entries_in("/proc/self/task") == threads);
}

TEST_CASE("20,000 QPs that go with work in flight leave nothing behind", "[emulated][.churn]") {
  const Fixture fixture;
  const auto churn = [&](int connections) {
    for (int made = 0; made < connections; ++made) {
      const auto connection =
          fixture.connect({.depth = 4, .receives = 1, .has_builders = made % 2 == 0});
      fixture.write(connection, 1, Fixture::large_bytes / 16, 0);
      fixture.post_stuck_send(connection, 2);
      fixture.write(connection, 3, Fixture::large_bytes);
    }
    const auto heap = mallinfo2();
    return std::array{static_cast<long>(heap.uordblks + heap.hblkhd), entries_in("/proc/self/fd"),
                      entries_in("/proc/self/task")};
  };
  const auto [bytes_before, descriptors_before, threads_before] = churn(200);
  const auto [bytes, descriptors, threads] = churn(10'000);
  // The smallest block that could leak with each QP would come to ten times this.
  CHECK(bytes - bytes_before < 64 * 1024L);
  CHECK(std::abs(descriptors - descriptors_before) <= 2);  // the board may be being read
  CHECK(threads == threads_before);
}

TEST_CASE_METHOD(Fixture,
                 "when the peer dies in mid-transfer, one request fails and the rest flush") {
  auto connection = connect({.timeout_code = 12});
  const auto sibling = connect();
  write(connection, 1, large_bytes);
  REQUIRE(succeeds(cq.get(), 1));
  post_stuck_send(connection, 2);
  write(connection, 3, large_bytes, 0);
  write(connection, 4, large_bytes);
  pause(20);
  connection.far.reset();
  const auto failed = rig::collect(cq.get(), 3);
  CHECK((failed[0].wr_id == 2 && failed[0].status == IBV_WC_RETRY_EXC_ERR));
  CHECK((failed[1].wr_id == 3 && failed[1].status == IBV_WC_WR_FLUSH_ERR));
  CHECK((failed[2].wr_id == 4 && failed[2].status == IBV_WC_WR_FLUSH_ERR));
  write(sibling, 5, large_bytes);
  CHECK(succeeds(cq.get(), 5));
}

TEST_CASE_METHOD(Fixture, "a large request to a dead peer fails once") {
  auto connection = connect({.timeout_code = 12});
  connection.far.reset();
  write(connection, 1, large_bytes, 0);
  const ibv_wc wc = next(cq.get());
  CHECK((wc.wr_id == 1 && wc.status == IBV_WC_RETRY_EXC_ERR));
  CHECK(stays_empty(cq.get()));
}

TEST_CASE("a process exits with work that can never finish", "[fork]") {
  const pid_t child = fork();
  if (child == 0) {
    const Fixture own;
    const auto connection = own.connect();
    own.post_stuck_send(connection, 1);
    own.write(connection, 2, Fixture::large_bytes);
    std::exit(7);
  }
  CHECK(await_child(child, std::chrono::seconds(60)) == "exit 7");
}

TEST_CASE_METHOD(Fixture, "a child that opens its own device leaves its parent alone",
                 "[emulated][fork]") {
  const auto connection = connect();
  write(connection, 1, large_bytes);
  const pid_t child = fork();
  if (child == 0) {
    const Fixture own;
    const auto own_connection = own.connect();
    own.write(own_connection, 1, large_bytes, 0);
    _exit(own.arrives(large_bytes) ? 0 : 1);
  }
  CHECK(await_child(child, std::chrono::seconds(60)) == "exit 0");
  CHECK(succeeds(cq.get(), 1));
}
