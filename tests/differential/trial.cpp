#include "trial.hpp"

#include <poll.h>

#include <chrono>
#include <future>
#include <list>
#include <thread>

#include "stream.hpp"

namespace {

// Soft-RoCE's own ibv_end_poll skips an entry after an ibv_next_poll that found none.
int poll_one_extended(ibv_cq* cq, int /*capacity*/, ibv_wc* completions) {
  return rig::poll_extended(cq, 1, completions);
}

class Trial {
 public:
  Trial(const rig::Host& near, const rig::Host& far, std::uint64_t seed, Pace pace,
        std::ostream& transcript)
      : dice_(seed),
        transcript_(transcript),
        rounds_(pace == Pace::brisk ? 100 : 6),
        // Three deep queues may all be full of signalled requests.
        cq_entries_(pace == Pace::thorough ? 511 : 767),
        is_soft_roce_(near.is_soft_roce()),
        is_extended_(dice_.one_in(2)),
        channel_(dice_.one_in(2) ? rig::own(ibv_create_comp_channel(near.context.get())) : nullptr),
        near_cq_(make_cq(near, channel_.get())),
        far_cq_(make_cq(far, nullptr)) {
    for (std::uint32_t count = dice_.pick({1, 2, 3}); count > 0; --count) {
      streams_.emplace_back(near, near_cq_.get(), far, far_cq_.get(), dice_.any(), pace);
    }
  }

  std::uint64_t run() {
    for (int round = 0; round < rounds_; ++round) {
      const bool uses_cursor = is_extended_ && !dice_.one_in(4);
      poll_ = ibv_poll_cq;
      if (uses_cursor) poll_ = is_soft_roce_ ? poll_one_extended : rig::poll_extended;
      const bool has_threads = dice_.one_in(3);
      transcript_ << "round" << (has_threads ? " threads" : "") << (channel_ ? " channel" : "")
                  << (uses_cursor ? " start_poll\n" : "\n");
      finish_round(post_round(has_threads));
    }
    std::uint64_t requests = 0;
    for (const Stream& stream : streams_) requests += stream.posted_requests();
    return requests;
  }

 private:
  // With threads, each stream posts from its own while this one polls. Returns the one that fails.
  Stream* post_round(bool has_threads) {
    Stream* failing = nullptr;
    std::vector<std::future<void>> posters;
    for (Stream& stream : streams_) {
      if (failing == nullptr && dice_.one_in(8)) failing = &stream;
      const auto post = [&stream, has_threads, fails = failing == &stream] {
        fails ? stream.post_requests_with_fault() : stream.post_requests(has_threads);
      };
      posters.push_back(std::async(has_threads ? std::launch::async : std::launch::deferred, post));
    }
    sent_.clear();
    for (std::future<void>& poster : posters) {
      while (poster.wait_for(std::chrono::microseconds(20)) == std::future_status::timeout)
        drain(3);
      poster.get();
    }
    return failing;
  }

  rig::Owned<ibv_cq> make_cq(const rig::Host& host, ibv_comp_channel* channel) const {
    return is_extended_ ? host.make_extended_cq(cq_entries_, channel)
                        : host.make_cq(cq_entries_, channel);
  }

  void finish_round(Stream* failing) {
    std::size_t sends = 0;
    std::size_t receives = 0;
    for (Stream& stream : streams_) {
      sends += stream.take_expected_sends();
      receives += stream.take_expected_receives();
    }
    if (dice_.one_in(4)) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    if (channel_) await(sends);
    rig::require(sent_.size() <= sends, "an extra completion");
    std::ranges::copy(rig::collect(near_cq_.get(), sends - sent_.size(), poll_),
                      std::back_inserter(sent_));
    if (failing != nullptr) failing->fail_both_ends();
    const auto received = rig::collect(far_cq_.get(), receives, poll_);
    for (ibv_cq* cq : {near_cq_.get(), far_cq_.get()}) {
      if (ibv_wc extra{}; ibv_poll_cq(cq, 1, &extra) != 0) {
        throw std::runtime_error("an extra completion: wr_id " + std::to_string(extra.wr_id) +
                                 ", " + ibv_wc_status_str(extra.status));
      }
    }

    // Only the order within each queue is defined.
    for (Stream& stream : streams_) {
      const rig::Connection& connection = stream.connection();
      write(sent_, connection.near.get(), false);
      write(sent_, connection.near.get(), true);
      write(received, connection.far.get(), false);
      if (&stream == failing) stream.recover();
      stream.write_memory_digest();
      transcript_ << stream.take_transcript();
    }
  }

  std::size_t drain(int batch) {
    std::array<ibv_wc, 16> polled{};
    for (int got = 0; (got = poll_(near_cq_.get(), batch, polled.data())) > 0;) {
      sent_.insert(sent_.end(), polled.begin(), polled.begin() + got);
    }
    return sent_.size();
  }

  void await(std::size_t count) {
    const bool sleeps_in_poll = dice_.one_in(2);
    const int batch = static_cast<int>(dice_.pick({1, 3, 16}));
    while (ibv_req_notify_cq(near_cq_.get(), 0) == 0 && drain(batch) < count) {
      pollfd descriptor{channel_->fd, POLLIN, 0};
      if (sleeps_in_poll && poll(&descriptor, 1, 30'000) != 1) {
        const std::size_t before = sent_.size();
        throw std::runtime_error(
            "no event came with " + std::to_string(before) + " of " + std::to_string(count) +
            " completions polled; another poll makes it " + std::to_string(drain(batch)));
      }
      ibv_cq* cq = nullptr;
      void* context = nullptr;
      rig::require(ibv_get_cq_event(channel_.get(), &cq, &context) == 0, "cannot get an event");
      ibv_ack_cq_events(cq, 1);
    }
  }

  void write(const std::vector<ibv_wc>& completions, const ibv_qp* qp, bool idle_receive) {
    for (const ibv_wc& wc : completions) {
      if (wc.qp_num != qp->qp_num || (wc.wr_id == Stream::idle_receive_id) != idle_receive)
        continue;
      transcript_ << "wc " << wc.wr_id << " status " << wc.status;
      if (wc.status == IBV_WC_SUCCESS) {
        transcript_ << " opcode " << wc.opcode << " flags " << wc.wc_flags;
        const bool is_receive = (wc.opcode & IBV_WC_RECV) != 0;
        const bool has_length = wc.opcode != IBV_WC_SEND && wc.opcode != IBV_WC_RDMA_WRITE;
        if (has_length || is_soft_roce_) transcript_ << " length " << wc.byte_len;
        if (is_receive && (wc.wc_flags & IBV_WC_WITH_IMM) != 0)
          transcript_ << " imm " << wc.imm_data;
      }
      transcript_ << '\n';
    }
  }

  Dice dice_;
  std::ostream& transcript_;
  int rounds_;
  int cq_entries_;
  bool is_soft_roce_;
  bool is_extended_;
  int (*poll_)(ibv_cq*, int, ibv_wc*) = ibv_poll_cq;
  std::vector<ibv_wc> sent_;  // this round's
  rig::Owned<ibv_comp_channel> channel_;
  rig::Owned<ibv_cq> near_cq_;
  rig::Owned<ibv_cq> far_cq_;
  std::list<Stream> streams_;
};

}  // namespace

std::uint64_t run_trial(const rig::Host& near, const rig::Host& far, std::uint64_t seed, Pace pace,
                        std::ostream& transcript) {
  transcript << "seed " << seed << '\n';
  return Trial(near, far, seed, pace, transcript).run();
}
