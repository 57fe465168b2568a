// Everything under tests/verbs holds without the shim too, and is run that way first.
#include <array>
#include <cerrno>

#include "support/fixture.hpp"

namespace {

// The patience is for a busy machine, and for the Soft-RoCE guest, which has no KVM.
void check_prompt_write(const Fixture& fixture, const rig::Connection& connection,
                        std::size_t length_bytes) {
  using Milliseconds = std::chrono::duration<double, std::milli>;
  const double patience_ms = fixture.near.is_soft_roce() ? 5000 : 500;
  const auto start = std::chrono::steady_clock::now();
  fixture.write(connection, 99, length_bytes);
  CHECK(Fixture::succeeds(fixture.cq.get(), 99));
  CHECK(Milliseconds(std::chrono::steady_clock::now() - start).count() < patience_ms);
}

}  // namespace

TEST_CASE_METHOD(Fixture, "work completes although the application never calls verbs again") {
  const auto connection = connect();
  write(connection, 1, large_bytes, 0);
  CHECK(arrives(large_bytes));
  CHECK(stays_empty(cq.get()));
}

TEST_CASE_METHOD(Fixture, "a split READ reports its whole length") {
  const auto connection = connect({.reads = static_cast<std::uint8_t>(GENERATE(1, 4))});
  target.fill(2);
  REQUIRE(post(connection, IBV_WR_RDMA_READ, 7, large_bytes - 3) == 0);
  const ibv_wc wc = next(cq.get());
  CHECK(wc.wr_id == 7);
  CHECK(wc.opcode == IBV_WC_RDMA_READ);
  CHECK(wc.byte_len == large_bytes - 3);
  CHECK(has_arrived(large_bytes - 3));
}

TEST_CASE_METHOD(Fixture, "the receiver of a large WRITE_WITH_IMM is told its whole length") {
  const auto connection = connect();
  release_send(connection);
  REQUIRE(post(connection, IBV_WR_RDMA_WRITE_WITH_IMM, 1, large_bytes) == 0);
  CHECK(next(far_cq.get()).byte_len == large_bytes);
  CHECK(succeeds(cq.get(), 1));
}

TEST_CASE_METHOD(Fixture, "a QP reports the attributes that it was created with") {
  const bool signal_all = GENERATE(false, true);
  const auto connection = connect({.depth = 4, .signal_all = signal_all});
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  REQUIRE(ibv_query_qp(connection.near.get(), &attributes, IBV_QP_CAP, &initial) == 0);
  // Soft-RoCE rounds the depth up to 7, but some kernels admit that only when asked.
  CHECK(connection.caps.max_send_wr <= initial.cap.max_send_wr);
  CHECK(initial.cap.max_send_wr == (near.is_soft_roce() ? 7 : connection.caps.max_send_wr));
  CHECK(connection.caps.max_send_wr < 8);
  CHECK(attributes.cap.max_send_wr == initial.cap.max_send_wr);
  CHECK((initial.sq_sig_all != 0) == signal_all);
  CHECK(ibv_qp_to_qp_ex(connection.near.get()) == nullptr);
}

TEST_CASE_METHOD(Fixture, "slots come back when their completion is polled, and no sooner",
                 "[emulated]") {
  const auto connection = connect({.depth = 4});
  for (std::uint32_t slot = 0; slot < connection.caps.max_send_wr; ++slot) {
    write(connection, slot, large_bytes / 4 * (slot % 4 + 1));
  }
  REQUIRE(arrives(large_bytes));
  CHECK(post(connection, IBV_WR_RDMA_WRITE, 99, 8) == ENOMEM);
  REQUIRE(succeeds(cq.get(), 0));
  CHECK(post(connection, IBV_WR_RDMA_WRITE, 99, 8) == 0);
  CHECK(post(connection, IBV_WR_RDMA_WRITE, 99, 8) == ENOMEM);
}

TEST_CASE_METHOD(Fixture, "on Soft-RoCE, slots come back without a signal or a poll",
                 "[softroce]") {
  const auto connection = connect({.depth = 4});
  for (std::uint64_t count = 1; count <= 30; ++count) {
    source.fill(count);
    write(connection, count, 64, 0);
    REQUIRE(arrives(64));
    pause(5);
  }
  CHECK(stays_empty(cq.get()));
}

TEST_CASE_METHOD(Fixture, "the slots of an unsignalled chain come back too", "[softroce]") {
  const auto connection = connect({.depth = 16});
  ibv_sge sge = source.sge(0, 64);
  ibv_qp_attr actual{};
  ibv_qp_init_attr unused{};
  REQUIRE(ibv_query_qp(connection.near.get(), &actual, IBV_QP_CAP, &unused) == 0);
  std::vector<ibv_send_wr> chain(actual.cap.max_send_wr, request(IBV_WR_RDMA_WRITE, 0, sge, 0));
  for (std::size_t index = 1; index < chain.size(); ++index) chain[index - 1].next = &chain[index];
  REQUIRE(post(connection, chain.front()) == 0);
  REQUIRE(arrives(64));
  pause(100);
  REQUIRE(post(connection, IBV_WR_RDMA_WRITE, 1, 64) == 0);
  CHECK(succeeds(cq.get(), 1));
}

TEST_CASE_METHOD(Fixture, "a wrong request is refused alike behind other work and on its own") {
  const auto connection = connect({.sges = 1});
  std::vector<ibv_sge> sges(40, source.sge(0, 4096));
  ibv_send_wr wrong = request(IBV_WR_RDMA_WRITE, 2, sges[0]);
  SECTION("too many entries") { wrong.num_sge = static_cast<int>(sges.size()); }
  SECTION("too much inline data") { wrong.send_flags |= IBV_SEND_INLINE; }
  const int error = post(connection, wrong);
  REQUIRE(error != 0);

  ibv_sge whole = source.sge(0, large_bytes);
  ibv_send_wr first = request(IBV_WR_RDMA_WRITE, 1, whole);
  first.next = &wrong;
  ibv_send_wr* bad_wr = nullptr;
  CHECK(ibv_post_send(connection.near.get(), &first, &bad_wr) == error);
  CHECK(bad_wr == &wrong);
  write(connection, 3, 8);
  CHECK(succeeds(cq.get(), 1));
  CHECK(succeeds(cq.get(), 3));
  CHECK(has_arrived(large_bytes));
}

TEST_CASE_METHOD(Fixture, "a refused request does not strand the work after it") {
  const auto connection = connect({.sges = 1});
  std::vector<ibv_sge> sges(40, source.sge(0, 8));
  ibv_send_wr wrong = request(IBV_WR_RDMA_WRITE, 2, sges[0]);
  wrong.num_sge = static_cast<int>(sges.size());
  write(connection, 1, 2048);
  REQUIRE(post(connection, wrong) != 0);
  REQUIRE(succeeds(cq.get(), 1));
  write(connection, 3, large_bytes);
  CHECK(succeeds(cq.get(), 3));
}

TEST_CASE_METHOD(Fixture, "an application that polls late keeps moving", "[.late]") {
  const auto connection = connect();
  // Long enough for a drain to fall due while the QP holds a lease and has nothing in flight.
  for (int round = 0; round < 40; ++round) {
    write(connection, 1, 32 * 1024UL);
    pause(60);
    REQUIRE(succeeds(cq.get(), 1));
    if (round < 13) continue;
    write(connection, 2, 12 * 1024UL);
    write(connection, 3, 12 * 1024UL);
    pause(60);
    REQUIRE(succeeds(cq.get(), 2));
    REQUIRE(succeeds(cq.get(), 3));
  }
}

TEST_CASE_METHOD(Fixture, "a QP that is not ready refuses requests") {
  const auto connection = connect();
  rig::move_to(connection.near.get(), IBV_QPS_RESET);
  CHECK(post(connection, IBV_WR_RDMA_WRITE, 1, large_bytes) != 0);
}

TEST_CASE_METHOD(Fixture, "a SEND that waits for its receive does not hold up its siblings") {
  const auto stuck = connect();
  const auto sibling = connect();
  // Two rounds: the back end makes its gates only once it has seen QPs take turns.
  for (int round = 0; round < 2; ++round) {
    post_stuck_send(stuck, 1);
    write(stuck, 2, large_bytes);
    check_prompt_write(*this, sibling, large_bytes);
    release_send(stuck);
    CHECK(succeeds(cq.get(), 1));
    CHECK(succeeds(cq.get(), 2));
    pause(50);
  }
}

TEST_CASE_METHOD(Fixture, "a QP that is parked behind a stuck SEND is released") {
  const auto stuck = connect();
  const auto sibling = connect();
  for (int round = 0; round < 3; ++round) {
    // Less than a window, so that the sibling is let in while it is outstanding.
    REQUIRE(post(stuck, IBV_WR_SEND, 1, 1024) == 0);
    check_prompt_write(*this, sibling, 2048);
    release_send(stuck);
    CHECK(succeeds(cq.get(), 1));
    pause(50);
  }
}

TEST_CASE_METHOD(Fixture, "threads post on their own QPs while another polls for all") {
  constexpr std::uint64_t threads = 3;
  constexpr std::uint64_t requests = 60;
  std::vector<std::jthread> posters;
  std::vector<rig::Connection> connections;
  connections.reserve(threads);
  for (std::uint64_t thread = 0; thread < threads; ++thread) {
    const rig::Connection& connection = connections.emplace_back(connect({.depth = 8}));
    posters.emplace_back([&, thread] {
      for (std::uint64_t index = 0; index < requests;) {
        const std::size_t length = index % 3 == 0 ? 40'000 : 100;
        if (post(connection, IBV_WR_RDMA_WRITE, thread * requests + index, length) == 0) {
          ++index;
        } else {
          pause(1);
        }
      }
    });
  }
  const auto completions = rig::collect(cq.get(), threads * requests);
  posters.clear();

  std::vector<std::uint64_t> seen(threads);
  for (const ibv_wc& wc : completions) {
    REQUIRE(wc.status == IBV_WC_SUCCESS);
    REQUIRE(wc.wr_id % requests == seen.at(wc.wr_id / requests)++);
  }
  CHECK(stays_empty(cq.get()));
}

TEST_CASE_METHOD(Fixture, "a memory window is bound in order with deferred work", "[softroce]") {
  const auto connection = connect();
  ibv_mw* window = ibv_alloc_mw(near.pd.get(), IBV_MW_TYPE_1);
  REQUIRE(window != nullptr);
  ibv_mw_bind bind{
      2, IBV_SEND_SIGNALED, {source.region.get(), source.address(), 64, IBV_ACCESS_REMOTE_READ}};
  write(connection, 1, large_bytes);
  REQUIRE(ibv_bind_mw(connection.near.get(), window, &bind) == 0);
  write(connection, 3, large_bytes);
  for (const std::uint64_t wr_id : {1U, 2U, 3U}) CHECK(succeeds(cq.get(), wr_id));
  CHECK(ibv_dealloc_mw(window) == 0);
}

TEST_CASE_METHOD(Fixture, "light QPs that never pause do not starve a bulk one", "[.per-qp]") {
  const std::array light{connect(), connect()};
  const auto bulk = connect();
  for (std::uint64_t count = 0; count < 6; ++count) write(light.at(count % 2), count % 2, 4096);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  write(bulk, 2, large_bytes);
  int bulk_left = 20;
  while (bulk_left > 0 && std::chrono::steady_clock::now() < deadline) {
    const std::uint64_t wr_id = next(cq.get()).wr_id;
    bulk_left -= wr_id == 2 ? 1 : 0;
    wr_id == 2 ? write(bulk, 2, large_bytes) : write(light.at(wr_id), wr_id, 4096);
  }
  CHECK(bulk_left == 0);
}

TEST_CASE_METHOD(Fixture, "a deep queue takes a request of any kind into its last slot",
                 "[emulated]") {
  const auto deep_cq = near.make_cq(1024);
  const auto connection = connect({.depth = 512, .sges = 1}, deep_cq.get());
  for (std::uint32_t count = 1; count < connection.caps.max_send_wr; ++count) {
    write(connection, count, large_bytes);
  }
  CHECK(post(connection, {.opcode = IBV_WR_LOCAL_INV}) == 0);
}
