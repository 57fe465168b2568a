#pragma once

#include "perf_shim/backend/mlx5/backend.hpp"
#include "perf_shim/base/clock.hpp"
#include "perf_shim/queue/send_queue.hpp"
#include "support/fixture.hpp"

// The mlx5 back end, as after a self-test with this result.
struct BareBackend {
  BareBackend(ibv_context* context, const perf_shim::mlx5::WqeTimes& times)
      : capabilities{.wait = true, .enable = true, .times = times},
        backend(perf_shim::mlx5::make_backend(context, examination, backstop)) {}

  perf_shim::mlx5::Capabilities capabilities;
  perf_shim::mlx5::Examination examination{.result = &capabilities};
  perf_shim::Backstop backstop;
  std::unique_ptr<perf_shim::Backend> backend;
};

// A send queue with a QP and a CQ of its own, for a test that plays its port.
struct BareQueue {
  BareQueue(const Fixture& hosts, BareBackend& bare)
      : own_cq(hosts.near.make_cq(1024)),
        connection(hosts.connect({}, own_cq.get())),
        limits{.backstop = &bare.backstop},
        queue(make_sender(hosts.near, *bare.backend),
              {.caps = {.max_send_wr = 16, .max_send_sge = 1}, .provider = {.provider_slots = 512}},
              {perf_shim::SplitImmediate::automatic, perf_shim::Client::unknown, false}, headroom,
              meter) {
    headroom.set_spare_entries(1000);
    for (auto& limit : limits.directions.values) {
      limit.schedules_small = true;
      limit.least_bytes = limit.most_bytes = 0;
    }
    limits.open_for_small();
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
    return backend.make_sender(connection.near.get(), host.context->ops.post_send, {});
  }

  void restart() {
    connection.reconnect();
    queue.clear();
    queue.start({.limits = &limits, .max_reads = 4});
  }

  void accept(ibv_send_wr wr) {
    ibv_send_wr* bad_wr = nullptr;
    rig::require(queue.post(&wr, &bad_wr).error == 0, "cannot post");
  }

  perf_shim::SendQueue::Status status() {
    return queue.with_backlog([](perf_shim::Backlog& /*backlog*/) {});
  }

  // Adds what the application would have polled.
  void poll(std::vector<ibv_wc>& visible) {
    for (ibv_wc wc{}; ibv_poll_cq(own_cq.get(), 1, &wc) == 1;) {
      if (const auto retired = queue.complete(wc); retired && !retired->is_visible) continue;
      perf_shim::Slots& slots = queue.admission().slots;
      wc.status == IBV_WC_SUCCESS ? slots.free_to_next_mark() : slots.fail();
      visible.push_back(wc);
    }
  }

  rig::Owned<ibv_cq> own_cq;
  rig::Connection connection;
  perf_shim::PassingLimits limits;
  perf_shim::BiasedLock cq_lock{perf_shim::tag_of(own_cq.get()), own_cq.get()};
  perf_shim::Headroom headroom{cq_lock, nullptr};
  perf_shim::Meter meter;
  perf_shim::SendQueue queue;
};
