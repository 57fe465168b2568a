#pragma once

#include "perf_shim/backend/mlx5/backend.hpp"
#include "perf_shim/base/clock.hpp"
#include "perf_shim/queue/send_queue.hpp"
#include "support/fixture.hpp"

// A send queue with a QP and a CQ of its own, for a test that plays its port.
struct BareQueue {
  using SendQueue = perf_shim::SendQueue;

  BareQueue(const Fixture& hosts, perf_shim::Backend& backend)
      : own_cq(hosts.near.make_cq(1024)),
        connection(hosts.connect({}, own_cq.get())),
        queue(make_sender(hosts.near, backend),
              {.caps = {.max_send_wr = 16, .max_send_sge = 1},
               .extra_slots = 256,
               .split_rule = {perf_shim::SplitImmediate::automatic, perf_shim::Client::unknown,
                              false}},
              headroom) {
    restart();
  }

  std::unique_ptr<perf_shim::Sender> make_sender(const rig::Host& host,
                                                 perf_shim::Backend& backend) {
    perf_shim::QpRequest request{.attributes = {.send_cq = own_cq.get(),
                                                .recv_cq = own_cq.get(),
                                                .cap = {.max_send_wr = 512, .max_send_sge = 1},
                                                .qp_type = IBV_QPT_RC,
                                                .comp_mask = IBV_QP_INIT_ATTR_PD,
                                                .pd = host.pd.get()}};
    connection.near = rig::own(backend.create_qp(request));
    return backend.make_sender(connection.near.get(), host.context->ops.post_send);
  }

  void restart() {
    connection.reconnect();
    queue.clear();
    queue.start({.lanes = &lanes, .max_reads = 4});
  }

  void accept(ibv_send_wr wr) {
    ibv_send_wr* bad_wr = nullptr;
    rig::require(queue.post(&wr, &bad_wr).error == 0, "cannot post");
  }

  // Adds what the application would have polled.
  void poll(std::vector<ibv_wc>& visible) {
    for (ibv_wc wc{}; ibv_poll_cq(own_cq.get(), 1, &wc) == 1;) {
      if (queue.complete(wc, true).visible) visible.push_back(wc);
    }
  }

  rig::Owned<ibv_cq> own_cq;
  rig::Connection connection;
  perf_shim::PerDirection<perf_shim::DirectLane> lanes;
  perf_shim::Headroom headroom{nullptr};
  SendQueue queue;
};
