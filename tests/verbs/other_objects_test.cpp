// Objects beyond the plain RC QP. tests/scripts/unmanaged checks what the log says of them.
#include <endian.h>
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>

#include "support/fixture.hpp"

namespace {

struct ObjectFixture : Fixture {
  [[nodiscard]] ibv_qp_init_attr_ex attributes(ibv_qp_type type = IBV_QPT_RC) const {
    return {.send_cq = cq.get(),
            .recv_cq = cq.get(),
            .cap = {16, 16, 1, 1, 0},
            .qp_type = type,
            .comp_mask = IBV_QP_INIT_ATTR_PD,
            .pd = near.pd.get()};
  }

  // A connection whose near end is `qp`.
  [[nodiscard]] rig::Connection around(ibv_qp* qp) const {
    rig::Connection connection = connect();
    connection.near = rig::own(qp);
    connection.reconnect();
    return connection;
  }

  void check_large_write(const rig::Connection& connection) const {
    write(connection, 1, large_bytes);
    CHECK(succeeds(connection.near->send_cq, 1));
    CHECK(has_arrived(large_bytes));
    CHECK(stays_empty(connection.near->send_cq));
  }
};

}  // namespace

TEST_CASE_METHOD(ObjectFixture, "receives from an SRQ pass between split sends", "[softroce]") {
  ibv_srq_init_attr srq_attributes{.attr = {.max_wr = 4, .max_sge = 1}};
  const auto srq = rig::own(ibv_create_srq(near.pd.get(), &srq_attributes));
  ibv_qp_init_attr_ex asked = attributes();
  asked.srq = srq.get();
  const auto connection = around(ibv_create_qp_ex(near.context.get(), &asked));
  ibv_sge landing = source.sge(large_bytes, 64);
  ibv_recv_wr receive{.wr_id = 1, .sg_list = &landing, .num_sge = 1};
  ibv_recv_wr* bad_receive = nullptr;
  REQUIRE(ibv_post_srq_recv(srq.get(), &receive, &bad_receive) == 0);

  write(connection, 1, large_bytes);
  ibv_sge reply = target.sge(large_bytes, 24);
  ibv_send_wr send = request(IBV_WR_SEND, 0, reply, 0);
  ibv_send_wr* bad_send = nullptr;
  REQUIRE(ibv_post_send(connection.far.get(), &send, &bad_send) == 0);
  auto both = rig::collect(cq.get(), 2);
  std::ranges::sort(both, {}, &ibv_wc::opcode);
  CHECK((both[0].opcode == IBV_WC_RDMA_WRITE && both[0].wr_id == 1));
  CHECK((both[1].opcode == IBV_WC_RECV && both[1].wr_id == 1 && both[1].byte_len == 24));
  CHECK(stays_empty(cq.get()));
}

TEST_CASE_METHOD(Fixture, "two devices' QPs with one number stay apart", "[softroce]") {
  // Numbers count up on each device, so the one that is behind catches up.
  auto connection = connect();
  while (connection.near->qp_num != connection.far->qp_num) {
    const bool near_is_behind = connection.near->qp_num < connection.far->qp_num;
    rig::Connection spare(near_is_behind ? near : far, (near_is_behind ? cq : far_cq).get(),
                          near_is_behind ? near : far, (near_is_behind ? cq : far_cq).get());
    auto& behind = near_is_behind ? connection.near : connection.far;
    const std::uint32_t wanted = (near_is_behind ? connection.far : connection.near)->qp_num;
    behind = std::move(spare.far->qp_num == wanted ? spare.far : spare.near);
  }
  connection.reconnect();
  ibv_sge sge = target.sge(large_bytes, large_bytes);
  ibv_send_wr back = request(IBV_WR_RDMA_READ, 2, sge);
  back.wr.rdma = {source.address(), source.region->rkey};
  ibv_send_wr* bad_wr = nullptr;
  write(connection, 1, large_bytes);
  REQUIRE(ibv_post_send(connection.far.get(), &back, &bad_wr) == 0);
  CHECK(succeeds(cq.get(), 1));
  CHECK(succeeds(far_cq.get(), 2));
  CHECK(std::ranges::equal(source.part(0, large_bytes), target.part(large_bytes, large_bytes)));
}

TEST_CASE_METHOD(ObjectFixture, "mlx5dv opens and creates as verbs does", "[emulated][mlx5dv]") {
  mlx5dv_context_attr open_attributes{};
  rig::Host own(rig::Side::near);
  own.pd.reset();
  own.context = rig::own(mlx5dv_open_device(near.context->device, &open_attributes));
  own.pd = rig::own(ibv_alloc_pd(own.context.get()));
  const rig::Buffer buffer(own, large_bytes);
  ibv_cq_init_attr_ex cq_attributes{.cqe = 4, .wc_flags = IBV_WC_STANDARD_FLAGS};
  mlx5dv_cq_init_attr cq_vendor{.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = 128};
  const auto own_cq =
      rig::own(ibv_cq_ex_to_cq(mlx5dv_create_cq(own.context.get(), &cq_attributes, &cq_vendor)));
  ibv_qp_init_attr_ex asked = attributes();
  asked.send_cq = asked.recv_cq = own_cq.get();
  asked.pd = own.pd.get();
  asked.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  asked.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ;
  mlx5dv_qp_init_attr vendor{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                             .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};
  const auto connection = around(
      mlx5dv_create_qp(own.context.get(), &asked, GENERATE(true, false) ? &vendor : nullptr));

  target.fill(2);
  ibv_sge sge = buffer.sge(0, large_bytes);
  const ibv_send_wr read = request(IBV_WR_RDMA_READ, 1, sge);
  REQUIRE(ibv_wr_complete(rig::build(connection.near.get(), &read)) == 0);
  CHECK(rig::collect(own_cq.get(), 1, rig::poll_extended)[0].byte_len == large_bytes);
  CHECK(std::ranges::equal(buffer.part(0, large_bytes), target.part(0, large_bytes)));
}

TEST_CASE_METHOD(ObjectFixture, "a QP with vendor operations works", "[emulated][.vendor]") {
  ibv_qp_init_attr_ex asked = attributes();
  asked.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  asked.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
  mlx5dv_qp_init_attr vendor{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
                             .send_ops_flags = MLX5DV_QP_EX_WITH_RAW_WQE};
  const auto connection = around(mlx5dv_create_qp(near.context.get(), &asked, &vendor));
  ibv_sge sge = source.sge(0, large_bytes);
  const ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 1, sge);
  REQUIRE(ibv_wr_complete(rig::build(connection.near.get(), &wr)) == 0);
  CHECK(succeeds(cq.get(), 1));
}

TEST_CASE_METHOD(ObjectFixture, "a QP in a thread domain works", "[emulated][.thread-domain]") {
  ibv_td_init_attr td_attributes{};
  ibv_parent_domain_init_attr domain{.pd = near.pd.get(),
                                     .td = ibv_alloc_td(near.context.get(), &td_attributes)};
  REQUIRE(domain.td != nullptr);
  {
    const auto parent = rig::own(ibv_alloc_parent_domain(near.context.get(), &domain));
    ibv_qp_init_attr_ex asked = attributes();
    asked.pd = parent.get();
    check_large_write(around(ibv_create_qp_ex(near.context.get(), &asked)));
  }
  CHECK(ibv_dealloc_td(domain.td) == 0);
}

TEST_CASE_METHOD(ObjectFixture, "a CQ with timestamps works", "[emulated][.timestamps]") {
  ibv_cq_init_attr_ex asked{.cqe = 4, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
  const auto stamped = rig::own(ibv_cq_ex_to_cq(ibv_create_cq_ex(near.context.get(), &asked)));
  check_large_write(connect({}, stamped.get()));
}

TEST_CASE_METHOD(ObjectFixture, "a CQ that is read by hand holds only the application's CQEs",
                 "[emulated][.direct]") {
  const auto connection = connect();
  mlx5dv_cq ring{};
  mlx5dv_obj objects{.cq = {.in = cq.get(), .out = &ring}};
  REQUIRE(mlx5dv_init_obj(&objects, MLX5DV_OBJ_CQ) == 0);
  const auto later = connect();
  write(connection, 1, large_bytes);
  write(later, 2, large_bytes);
  const auto kind_of = [&](std::size_t index) {
    return mlx5dv_get_cqe_opcode(static_cast<mlx5_cqe64*>(ring.buf) + index);
  };
  for (int tries = 0; tries < 30'000 && kind_of(1) == MLX5_CQE_INVALID; ++tries) pause(1);
  pause(20);
  CHECK(kind_of(1) == MLX5_CQE_REQ);
  CHECK(kind_of(2) == MLX5_CQE_INVALID);
  CHECK(*ring.dbrec == 0);
}

TEST_CASE_METHOD(ObjectFixture, "XRC carries a small WRITE", "[emulated][.xrc]") {
  ibv_xrcd_init_attr domain{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  const std::unique_ptr<ibv_xrcd, int (*)(ibv_xrcd*)> xrcd(
      ibv_open_xrcd(far.context.get(), &domain), ibv_close_xrcd);
  REQUIRE(xrcd);
  ibv_srq_init_attr_ex srq_attributes{.attr = {.max_wr = 4, .max_sge = 1},
                                      .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                   IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                      .srq_type = IBV_SRQT_XRC,
                                      .pd = far.pd.get(),
                                      .xrcd = xrcd.get(),
                                      .cq = far_cq.get()};
  const auto srq = rig::own(ibv_create_srq_ex(far.context.get(), &srq_attributes));
  ibv_qp_init_attr_ex receiving{
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd.get()};
  ibv_qp_init_attr_ex sending = attributes(IBV_QPT_XRC_SEND);
  sending.recv_cq = nullptr;
  const auto receiver = rig::own(ibv_create_qp_ex(far.context.get(), &receiving));
  const auto sender = rig::own(ibv_create_qp_ex(near.context.get(), &sending));
  rig::connect(receiver.get(), sender->qp_num, near.address, 1);
  rig::connect(sender.get(), receiver->qp_num, far.address, 1);

  ibv_sge sge = source.sge(0, 64);
  ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 1, sge);
  REQUIRE(ibv_get_srq_num(srq.get(), &wr.qp_type.xrc.remote_srqn) == 0);
  ibv_send_wr* bad_wr = nullptr;
  REQUIRE(ibv_post_send(sender.get(), &wr, &bad_wr) == 0);
  CHECK(succeeds(cq.get(), 1));
  CHECK(has_arrived(64));
  pause(500);  // for the class to be logged
}

TEST_CASE("a process that can start no thread works", "[.no-thread]") {
  pthread_attr_t impossible;
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, std::size_t{1} << 60U);
  const ObjectFixture fixture;
  REQUIRE(pthread_setattr_default_np(&impossible) == 0);
  fixture.check_large_write(fixture.connect());
}

TEST_CASE_METHOD(Fixture, "large messages that cannot be split arrive", "[.unsplit]") {
  const auto connection = connect();
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}) {
    release_send(connection);
    REQUIRE(post(connection, opcode, 1, large_bytes) == 0);
    CHECK(succeeds(cq.get(), 1));
    CHECK(next(far_cq.get()).status == IBV_WC_SUCCESS);
  }
}

TEST_CASE_METHOD(ObjectFixture, "a WRITE arrives after its order was promised",
                 "[.asks-for-order]") {
  const auto connection = connect();
  REQUIRE(ibv_query_qp_data_in_order(connection.near.get(), IBV_WR_RDMA_WRITE, 0) == 1);
  check_large_write(connection);
}

TEST_CASE_METHOD(ObjectFixture, "a WRITE arrives without a promise", "[.asks-for-nothing]") {
  check_large_write(connect());
}

TEST_CASE_METHOD(Fixture, "a stream of large SENDs arrives", "[.sends]") {
  const auto connection = connect();
  for (std::uint64_t wr_id = 0; wr_id < 32; ++wr_id) {
    release_send(connection);
    REQUIRE(post(connection, IBV_WR_SEND, wr_id, large_bytes) == 0);
    CHECK(succeeds(cq.get(), wr_id));
    pause(2);
  }
}

TEST_CASE_METHOD(Fixture, "a QP works on a channel that took the last descriptor",
                 "[.last-descriptor]") {
  const auto earlier = connect();
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const int next_free = dup(STDERR_FILENO);
  close(next_free);
  const rlimit tight{static_cast<rlim_t>(next_free) + 1, limit.rlim_max};
  REQUIRE(setrlimit(RLIMIT_NOFILE, &tight) == 0);
  const rig::Owned<ibv_comp_channel> channel(ibv_create_comp_channel(near.context.get()));
  REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  REQUIRE(channel);
  const auto watched = near.make_cq(4, channel.get());
  const auto connection = connect({}, watched.get());
  write(connection, 1, large_bytes);
  CHECK(succeeds(watched.get(), 1));
}

TEST_CASE_METHOD(Fixture, "a QP has the service level that its job is to have",
                 "[emulated][.service-level]") {
  const char* expected = std::getenv("EXPECTED_SERVICE_LEVEL");
  REQUIRE(expected != nullptr);
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  REQUIRE(ibv_query_qp(connect().near.get(), &attributes, IBV_QP_AV, &initial) == 0);
  CHECK(std::to_string(attributes.ah_attr.sl) == expected);
}
