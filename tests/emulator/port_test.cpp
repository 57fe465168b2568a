// The emulated NIC's link layers and features. tests/emulator/ports gives each case its NIC.
#include <infiniband/mlx5dv.h>

#include "support/fixture.hpp"

namespace {

// Zero if the device does not say.
int lag_ports_of(ibv_context* context) {
  mlx5dv_context attributes{.comp_mask = MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS};
  REQUIRE(mlx5dv_query_device(context, &attributes) == 0);
  return (attributes.comp_mask & MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS) != 0 ? attributes.num_lag_ports
                                                                         : 0;
}

// The error of the step to RTR.
int set_address(ibv_qp* qp, const ibv_ah_attr& address) try {
  rig::move_to(qp, IBV_QPS_RESET);
  rig::connect(qp, qp->qp_num, address, 1);
  return 0;
} catch (const std::system_error& error) {
  return error.code().value();
}

}  // namespace

TEST_CASE_METHOD(Fixture, "a port that needs a GRH refuses an address without one", "[.grh]") {
  const auto connection = connect();
  write(connection, 1, 8192);
  REQUIRE(succeeds(cq.get(), 1));
  CHECK(has_arrived(8192));
  CHECK_FALSE(near.is_soft_roce());

  ibv_ah_attr address = near.address;
  SECTION("no GRH") { address.is_global = 0; }
  SECTION("no such source") { address.grh.sgid_index = 5; }
  CHECK(set_address(connection.near.get(), address) == EINVAL);
}

TEST_CASE_METHOD(Fixture, "a RoCE port has a ConnectX's GID table", "[.roce]") {
  CHECK(near.port.link_layer == IBV_LINK_LAYER_ETHERNET);
  CHECK(near.port.lid == 0);
  std::array<ibv_gid_entry, 8> table{};
  REQUIRE(ibv_query_gid_table(near.context.get(), table.data(), table.size(), 0) == 4);
  for (std::size_t index = 0; index < 4; ++index) {
    CHECK(table[index].gid_type == (index % 2 == 0 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2));
  }
  CHECK(near.address.grh.sgid_index == 3);

  const auto connection = connect();
  ibv_qp_attr held{};
  ibv_qp_init_attr initial{};
  REQUIRE(ibv_query_qp(connection.near.get(), &held, IBV_QP_AV, &initial) == 0);
  CHECK(held.ah_attr.is_global == 1);
  CHECK(std::ranges::equal(held.ah_attr.grh.dgid.raw, table[3].gid.raw));

  ibv_ah_attr unknown = near.address;
  ++unknown.grh.dgid.raw[15];
  CHECK(set_address(connection.near.get(), unknown) == ETIMEDOUT);
}

TEST_CASE_METHOD(Fixture, "a plain port reports no LAG ports") {
  CHECK(lag_ports_of(near.context.get()) == 0);
}

TEST_CASE_METHOD(Fixture, "a bond reports its links, and the speed of one", "[.bond]") {
  CHECK(lag_ports_of(near.context.get()) == 2);
  CHECK(near.link_gbps() == 100);
}

TEST_CASE_METHOD(Fixture, "no order is promised by default") {
  CHECK(ibv_query_qp_data_in_order(connect().near.get(), IBV_WR_RDMA_WRITE, 0) == 0);
}

#ifdef __x86_64__  // elsewhere libibverbs does not ask the device
TEST_CASE_METHOD(Fixture, "a connected QP promises order", "[.data-in-order]") {
  const auto connection = connect();
  CHECK(ibv_query_qp_data_in_order(connection.near.get(), IBV_WR_RDMA_WRITE, 0) == 1);
  CHECK(ibv_query_qp_data_in_order(connection.near.get(), IBV_WR_RDMA_READ, 0) == 1);
}
#endif

TEST_CASE_METHOD(Fixture, "a QP may place its data out of order", "[.ooo-dp]") {
  constexpr std::uint32_t create_ooo_dp = 1U << 7U;  // newer than Debian 12's headers
  ibv_qp_init_attr_ex attributes{.send_cq = cq.get(),
                                 .recv_cq = cq.get(),
                                 .cap = {4, 4, 1, 1, 0},
                                 .qp_type = IBV_QPT_RC,
                                 .comp_mask = IBV_QP_INIT_ATTR_PD,
                                 .pd = near.pd.get()};
  mlx5dv_qp_init_attr flags{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                            .create_flags = create_ooo_dp};
  auto connection = connect();
  connection.near = rig::own(mlx5dv_create_qp(near.context.get(), &attributes, &flags));
  connection.reconnect();
  write(connection, 1, 8192);
  REQUIRE(succeeds(cq.get(), 1));
  CHECK(has_arrived(8192));
  CHECK(ibv_query_qp_data_in_order(connection.near.get(), IBV_WR_RDMA_WRITE, 0) == 0);
}

TEST_CASE_METHOD(Fixture, "a memory key comes round after 256 registrations") {
  const auto new_key = [&] { return rig::Buffer(near, 64).region->lkey; };
  const std::uint32_t first = new_key();
  int registrations = 1;
  while (new_key() != first && registrations < 1000) ++registrations;
  CHECK(registrations == 256);
}
