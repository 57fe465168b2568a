#pragma once

#include <array>

#include "support/fixture.hpp"

// One of the two sets of calls that post and poll, on a CQ with a channel.
struct DataPath : Fixture {
  explicit DataPath(bool extended) : is_extended(extended) {}

  [[nodiscard]] int post_on(const rig::Connection& connection, ibv_send_wr wr) const {
    return is_extended ? ibv_wr_complete(rig::build(connection.near.get(), &wr))
                       : post(connection, wr);
  }

  [[nodiscard]] int poll(ibv_wc& wc) const {
    return (is_extended ? rig::poll_extended : ibv_poll_cq)(own_cq.get(), 1, &wc);
  }

  // Small and large requests in both directions, on two QPs so that they take turns. Each call to
  // post or poll is made through `around_post` or `around_poll`. Returns whether all succeeded.
  [[nodiscard]] bool exercise(const auto& around_post, const auto& around_poll) const {
    bool is_well = true;
    int outstanding = 0;
    for (const rig::Connection& connection : connections) {
      for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        for (const std::size_t length_bytes : {std::size_t{8}, large_bytes, std::size_t{8}}) {
          ibv_sge sge = source.sge(0, length_bytes);
          around_post([&] { is_well &= post_on(connection, request(opcode, 1, sge)) == 0; });
          ++outstanding;
        }
      }
    }
    while (is_well && outstanding > 0) {
      ibv_wc wc{};
      int polled = 0;
      around_poll([&] { polled = poll(wc); });
      is_well = polled >= 0 && wc.status == IBV_WC_SUCCESS;
      outstanding -= polled;
      if (polled == 0) std::this_thread::yield();
    }
    return is_well;
  }

  bool is_extended;
  rig::Owned<ibv_comp_channel> channel = rig::own(ibv_create_comp_channel(near.context.get()));
  rig::Owned<ibv_cq> own_cq =
      is_extended ? near.make_extended_cq(32, channel.get()) : near.make_cq(32, channel.get());
  std::array<rig::Connection, 2> connections{connect({.has_builders = is_extended}, own_cq.get()),
                                             connect({.has_builders = is_extended}, own_cq.get())};
};
