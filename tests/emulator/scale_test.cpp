// With many QPs, the emulated NIC reads doorbell records and retries a few at a time. It must
// still miss none.
#include <poll.h>

#include <set>

#include "support/fixture.hpp"

namespace {

struct Crowd : Fixture {
  static constexpr std::size_t qps = 600;  // ten pages of doorbell records

  Crowd() {
    while (connections.size() < qps) {
      connections.emplace_back(near, sent.get(), far, received.get(),
                               rig::QpOptions{.depth = 2, .sges = 1, .receives = 2});
    }
  }

  static std::size_t distinct_ids(ibv_cq* queue, ibv_wc_status status) {
    std::set<std::uint64_t> ids;
    for (const ibv_wc& wc : rig::collect(queue, qps)) {
      if (wc.status == status) ids.insert(wc.wr_id);
    }
    return ids.size();
  }

  void post_receives() const {
    for (std::size_t index = 0; index < qps; ++index) {
      rig::post_receive(connections[index].far.get(), index, target.sge(0, 8));
    }
  }

  rig::Owned<ibv_cq> sent = near.make_cq(qps);
  rig::Owned<ibv_cq> received = far.make_cq(qps);
  std::vector<rig::Connection> connections;
};

}  // namespace

TEST_CASE_METHOD(Crowd, "doorbells that replace each other all count, and stuck QPs all go on") {
  for (std::size_t index = 0; index < qps; ++index) {
    rig::require(post(connections[index], IBV_WR_SEND, index, 8) == 0, "cannot post");
  }
  const auto healthy = connect();
  write(healthy, 1, large_bytes);
  CHECK(succeeds(cq.get(), 1));
  CHECK(stays_empty(sent.get()));

  post_receives();
  CHECK(distinct_ids(sent.get(), IBV_WC_SUCCESS) == qps);
}

TEST_CASE_METHOD(Crowd, "a late receive is flushed on every failed QP") {
  for (const rig::Connection& connection : connections)
    rig::move_to(connection.far.get(), IBV_QPS_ERR);
  post_receives();
  CHECK(distinct_ids(received.get(), IBV_WC_WR_FLUSH_ERR) == qps);
}

TEST_CASE_METHOD(Fixture, "every one of many armed CQs raises its event") {
  constexpr std::size_t count = 300;
  const auto channel = rig::own(ibv_create_comp_channel(near.context.get()));
  std::vector<rig::Owned<ibv_cq>> cqs;
  std::vector<rig::Connection> connections;
  while (cqs.size() < count) {
    connections.push_back(
        connect({.receives = 1}, cqs.emplace_back(near.make_cq(1, channel.get())).get()));
  }
  for (const auto& each : cqs) ibv_req_notify_cq(each.get(), 0);
  for (const rig::Connection& connection : connections) write(connection, 1, 8);

  std::set<ibv_cq*> heard;
  for (pollfd events{channel->fd, POLLIN, 0};
       heard.size() < count && poll(&events, 1, 30'000) == 1;) {
    ibv_cq* source_cq = nullptr;
    void* context = nullptr;
    rig::require(ibv_get_cq_event(channel.get(), &source_cq, &context) == 0, "no event");
    ibv_ack_cq_events(source_cq, 1);
    heard.insert(source_cq);
  }
  CHECK(heard.size() == count);
  CHECK(ibv_destroy_cq(cqs[0].get()) == EBUSY);
}
