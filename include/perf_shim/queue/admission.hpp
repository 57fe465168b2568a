#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "perf_shim/base/backstop.hpp"
#include "perf_shim/queue/meter.hpp"
#include "perf_shim/queue/request.hpp"
#include "perf_shim/queue/slots.hpp"
#include "perf_shim/queue/split_rule.hpp"
#include "perf_shim/queue/stopwatch.hpp"
#include "perf_shim/schedule/flow.hpp"
#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

// What a port lets its QPs post without asking. Read for each request, and written rarely.
struct alignas(64) PassingLimits {
  static constexpr std::uint64_t everything = std::uint64_t{1} << 62U;

  struct Limit {
    std::atomic<bool> schedules_small{false};
    std::atomic<bool> is_capped{false};
    // Bound a flow's own allowance for large requests.
    std::atomic<std::uint64_t> least_bytes{everything};
    std::atomic<std::uint64_t> most_bytes{everything};
  };

  // The first request after a long silence has the policy look at the port at once.
  void note_traffic() {
    if (!is_dormant.load(std::memory_order_relaxed) || !is_dormant.exchange(false)) return;
    open_for_small();
    backstop->request(backstop->review_wanted);
  }

  void open_for_small() {
    const bool looks = is_dormant || sample_chances > 0;
    needs_a_look.store(looks, std::memory_order_release);
    const bool schedules_small = std::ranges::any_of(
        directions.values, [](auto& limit) { return limit.schedules_small.load(); });
    free_below_bytes.store(looks || schedules_small ? 0 : small_request_bytes,
                           std::memory_order_release);
  }

  // A shorter request needs no other look.
  std::atomic<std::uint32_t> free_below_bytes{small_request_bytes};
  std::atomic<bool> needs_a_look{false};  // for one of the next two
  std::atomic<int> sample_chances{0};     // requests, of which the first that suits is to be timed
  std::atomic<bool> is_dormant{false};
  PerDirection<Limit> directions;
  Backstop* backstop = nullptr;
};

// For a QP that has no port, or is not ready to send.
inline constinit PassingLimits no_limits;

// Counts a QP's requests in, and knows which of them need no limit. This is all that a passing QP
// does. Under the QP's biased lock.
class Admission {
 public:
  Admission(const ibv_qp_cap& caps, bool signals_all, const SplitRule& rule, Meter& meter,
            Stopwatch& stopwatch)
      : slots(caps.max_send_wr),
        meter_(meter),
        stopwatch_(stopwatch),
        max_sges_(caps.max_send_sge),
        signals_all_(signals_all ? 1 : 0),
        rule_(rule) {}

  // Accepts the whole chain if all of it may pass, and else none of it.
  bool admit(const ibv_send_wr* first);
  [[gnu::noinline]] bool admit_one(const ibv_send_wr& wr);
  // For requests that were accepted, and that the provider then refused.
  void take_back(const ibv_send_wr* first);

  // Bytes `ahead` of it in its chain are not accepted yet.
  [[nodiscard]] bool needs_no_limit(Direction direction, std::uint64_t length,
                                    std::uint64_t bytes_ahead = 0) const;
  // Returns whether it may be split.
  bool accept(const ibv_send_wr& wr, std::uint64_t length, bool is_passing);

  // Zero for a list that the provider will refuse.
  [[nodiscard]] std::uint64_t length_if_valid(const ibv_send_wr& wr) const {
    return has_valid_list(wr) ? length_of(wr) : 0;
  }
  [[nodiscard]] bool has_valid_list(const ibv_send_wr& wr) const {
    return static_cast<unsigned>(wr.num_sge) <= max_sges_;
  }
  [[nodiscard]] bool is_signalled(const ibv_send_wr& wr) const {
    return (wr.send_flags & IBV_SEND_SIGNALED) != 0 || signals_all_ != 0;
  }

  // The commonest case of admit(), which calls nothing. A refusal says nothing. `meter` is ours,
  // which the caller can reach sooner.
  [[gnu::always_inline]] bool admit_small(const ibv_send_wr& wr, Meter& meter) {
    if (wr.num_sge != 1) [[unlikely]]
      return false;
    const std::uint32_t length = wr.sg_list->length;
    if (length >= glance(limits->free_below_bytes)) [[unlikely]]
      return false;
    const Slots::Tail tail = slots.tail();
    if (slots.outstanding(tail) >= slots.depth()) [[unlikely]]
      return false;
    meter.count_small(wr.opcode == IBV_WR_RDMA_READ, length);
    slots.take(tail.posted + 1, is_signalled(wr));
    return true;
  }

  // The same for a large request that is too short for the rule of splitting to note it. A thread
  // can be too slow to fill a link with these, and then each instruction costs it rate.
  [[gnu::always_inline]] bool admit_short(const ibv_send_wr& wr, Meter& meter) {
    if (!is_short(wr)) [[unlikely]]
      return false;
    const std::uint32_t length = wr.sg_list->length;
    const Slots::Mark posted = slots.tail().posted + Slots::step_of(length);
    const Direction direction = direction_of(wr);
    if (!has_precedent(direction, posted)) [[unlikely]]
      return false;
    meter.count_short(direction, 1, length);
    slots.take(posted, is_signalled(wr));
    return true;
  }

  // When the limits may have changed, or the meter has been read. Any thread may call it. One that
  // is set at that very moment lasts until the next call.
  void forget_precedents() {
    for (auto& precedent : precedents_.values) {
      if (glance(precedent) != 0) precedent.store(0, std::memory_order_relaxed);
    }
  }

  Slots slots;
  PassingLimits* limits = &no_limits;
  PerDirection<Flow> flows;

 private:
  [[gnu::always_inline]] static bool is_short(const ibv_send_wr& wr) {
    return wr.num_sge == 1 && wr.opcode != IBV_WR_RDMA_WRITE_WITH_IMM &&
           wr.sg_list->length >= small_request_bytes && wr.sg_list->length <= light_window_bytes;
  }
  [[nodiscard, gnu::always_inline]] bool has_precedent(Direction direction,
                                                       Slots::Mark posted) const {
    const Slots::Mark outstanding = slots.outstanding_with(posted);
    return outstanding <= glance(precedents_[direction]) &&
           static_cast<std::uint32_t>(outstanding) <= slots.depth();
  }
  void note_precedent(const ibv_send_wr& wr);
  [[gnu::noinline]] bool admit_short_chain(const ibv_send_wr* first);
  [[gnu::noinline]] bool admit_chain(const ibv_send_wr* first);
  void offer_sample(const ibv_send_wr& wr, std::uint64_t length);

  // The most that was outstanding with a short request that the limits and the meter have seen.
  PerDirection<std::atomic<Slots::Mark>> precedents_;
  Meter& meter_;
  Stopwatch& stopwatch_;
  const std::uint32_t max_sges_;
  const int signals_all_;
  SplitRule rule_;
};

}  // namespace perf_shim
