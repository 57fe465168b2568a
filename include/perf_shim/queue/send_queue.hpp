#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "perf_shim/base/biased_lock.hpp"
#include "perf_shim/queue/admission.hpp"
#include "perf_shim/queue/backlog.hpp"

namespace perf_shim {

// The send queue as the application sees it: the depth, order, completions and errors that it would
// see without us. Thread-safe.
//
// It is *passing* until a request needs a limit: the application's own WRs go to the provider, and
// a favoured thread needs only admission(). It is then *scheduled* until its backlog has drained.
class SendQueue {
 public:
  struct Shape {
    ibv_qp_cap caps;  // as the application would have them without us
    Backlog::Shape provider;
    std::uint64_t operations;  // that it has ibv_wr_* calls for
    ProviderTraits traits;
  };

  struct Path {
    PassingLimits* limits = &no_limits;
    std::uint64_t max_message_bytes = 2_GiB;
    std::uint32_t max_reads = 1;  // outstanding on the wire
  };

  SendQueue(std::unique_ptr<Sender> sender, const Shape& shape, const SplitRule& rule,
            Headroom& headroom, Meter& meter);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  Sender& sender() { return *sender_; }
  Admission& admission() { return admission_; }

  // For the application.
  struct Posted {
    int error = 0;
    bool needs_port = false;      // the backlog has changed
    bool is_crowded_out = false;  // by pieces of ours, which will end by themselves
  };
  Posted post(ibv_send_wr* wr, ibv_send_wr** bad_wr);
  // All of a chain of `count` or none. If only the provider can judge it, `post_itself` hands it
  // over in the way in which the application did.
  using PostItself = std::function<int()>;
  Posted post_together(ibv_send_wr* first, std::uint32_t count, const PostItself& post_itself);
  // Before a batch of ibv_wr_* calls: for one that is forwarded, and for one that is recorded.
  void favour_caller_if_passing();
  void lock_builder_fields();

  // For the CQ. Nothing if the completion is that of a request that passed.
  std::optional<Ledger::Retirement> complete(ibv_wc& wc, bool is_late = false);

  // For the port: calls `use(backlog)` if the QP may post, and says what state that leaves it in.
  struct Status {
    PerDirection<Flow::Progress> flows;
    bool is_scheduled;
    bool is_pending;  // nothing but the progress thread may be coming to move it
    bool needs_tending;
  };
  Status with_backlog(auto use) {
    const std::lock_guard guard(lock_.mutex());
    if (is_scheduled_ && !is_frozen_) use(backlog_);
    const auto progress = [&](Direction direction) {
      return backlog_.progress(direction, !is_frozen_);
    };
    return {{{progress(Direction::outbound), progress(Direction::inbound)}},
            is_scheduled_,
            backlog_.wants_more() || sender_->needs_tending(),
            sender_->needs_tending()};
  }
  [[nodiscard]] std::uint32_t max_reads() const { return path_.max_reads; }
  void trim();

  // Following the QP's state.
  void start(const Path& path);
  void stop() { halt(false); }  // releases the backlog; requests need no limit until start()
  void freeze() {
    halt(true);
  }              // posts nothing more, because the QP is going away; stop() thaws it
  void clear();  // the provider has dropped all work; needs the CQ's lock

 private:
  using Guard = std::unique_lock<BiasedLock>;

  [[nodiscard]] bool is_ordinary(const ibv_send_wr& wr) const;
  [[nodiscard]] bool needs_slot_signal(const ibv_send_wr& wr,
                                       std::uint32_t requests_ahead = 0) const;
  [[nodiscard]] bool may_pass_whole(const ibv_send_wr* wr) const;
  int pass(ibv_send_wr* wr, ibv_send_wr** bad_wr);
  int post_one(const ibv_send_wr& wr);
  void become_scheduled(Guard& guard);
  void become_passing_if_drained();
  void favour_caller();
  void halt(bool freezes);

  Admission admission_;
  BiasedLock lock_;
  bool is_scheduled_ = false;
  bool is_ready_ = false;
  bool is_frozen_ = false;
  std::uint32_t signalled_position_ = 0;  // kept only where slots come back by themselves
  const Shape shape_;
  Path path_;
  std::unique_ptr<Sender> sender_;
  Headroom& headroom_;
  Meter& meter_;
  Backlog backlog_;
};

}  // namespace perf_shim
