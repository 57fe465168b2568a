#pragma once

#include "support/fixture.hpp"

// A connection with a CQ and a completion channel of its own.
struct WatchedConnection {
  explicit WatchedConnection(const Fixture& hosts)
      : fixture(hosts),
        channel(rig::own(ibv_create_comp_channel(hosts.near.context.get()))),
        cq(hosts.near.make_cq(8, channel.get())),
        connection(hosts.connect({.depth = 4, .receives = 1}, cq.get())) {}

  // Returns whether the event and the completion came.
  [[nodiscard]] bool write_and_sleep(std::size_t length_bytes) const {
    if (ibv_req_notify_cq(cq.get(), 0) != 0) return false;
    fixture.write(connection, 1, length_bytes);
    ibv_cq* woken = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel.get(), &woken, &context) != 0) return false;
    ibv_ack_cq_events(woken, 1);
    return Fixture::succeeds(woken, 1);
  }

  const Fixture& fixture;
  rig::Owned<ibv_comp_channel> channel;
  rig::Owned<ibv_cq> cq;
  rig::Connection connection;
};
