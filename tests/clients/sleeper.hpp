#pragma once

#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <deque>

#include "endpoint.hpp"

namespace client {

// A CQ whose owner never spins: it sleeps in epoll until the completion channel wakes it.
class Sleeper {
 public:
  // `trigger` is 0 or EPOLLET.
  Sleeper(Node& node, int entries, std::uint32_t trigger)
      : node_(node), cq_(node.make_cq(entries, channel_)) {
    epoll_event interest{.events = EPOLLIN | trigger};
    expect(fcntl(channel_->fd, F_SETFL, O_NONBLOCK) == 0 &&
               epoll_ctl(epoll_, EPOLL_CTL_ADD, channel_->fd, &interest) == 0 &&
               ibv_req_notify_cq(cq_, 0) == 0,
           "the channel is set up");
  }

  Sleeper(const Sleeper&) = delete;

  ~Sleeper() {
    // Events are acknowledged in bulk, and ibv_destroy_cq waits until the count is right.
    ibv_ack_cq_events(cq_, events_);
    node_.destroy_queues();
    expect(ibv_destroy_comp_channel(channel_) == 0 && close(epoll_) == 0,
           "the channel is destroyed");
  }

  [[nodiscard]] ibv_cq* cq() const { return cq_; }

  ibv_wc next() {
    while (ready_.empty()) sleep();
    const ibv_wc completion = ready_.front();
    ready_.pop_front();
    expect(completion.status == IBV_WC_SUCCESS, "a request succeeds");
    return completion;
  }

 private:
  void sleep() {
    epoll_event event{};
    expect(epoll_wait(epoll_, &event, 1, 60'000) == 1, "a completion wakes its owner");
    ibv_cq* cq = nullptr;
    void* owner = nullptr;
    for (; ibv_get_cq_event(channel_, &cq, &owner) == 0; ++events_) {
      expect(cq == cq_ && owner == &node_, "an event names its CQ");
    }
    expect(ibv_req_notify_cq(cq_, 0) == 0, "the CQ is armed");
    for (auto batch = poll(cq_, 16); !batch.empty(); batch = poll(cq_, 16)) {
      ready_.insert(ready_.end(), batch.begin(), batch.end());
    }
  }

  Node& node_;
  ibv_comp_channel* channel_ = ibv_create_comp_channel(node_.context);
  ibv_cq* cq_;
  int epoll_ = epoll_create1(EPOLL_CLOEXEC);
  unsigned events_ = 0;
  std::deque<ibv_wc> ready_;
};

}  // namespace client
