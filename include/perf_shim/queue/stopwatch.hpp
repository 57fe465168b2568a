#pragma once

#include <atomic>
#include <cstdint>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/queue/slots.hpp"

namespace perf_shim {

// One request of a QP, from its post until the application has its completion.
struct TimedRequest {
  const Slots* slots = nullptr;
  std::uint32_t position = 0;
  std::int64_t posted_ns = 0;
  std::atomic<std::int64_t> delay_ns{0};  // zero once the port has taken it
};

// Times one request of a CQ at a time, without a locked instruction. Any thread may start it, and
// of two that do so at once, one gets no result. The rest is under the CQ's lock.
class Stopwatch {
 public:
  // A passing poll has time for only one test, so this one answers for the CQ's other needs too.
  explicit Stopwatch(bool always_wants_completions)
      : none_(always_wants_completions ? &placeholder : nullptr), request_(none_) {}
  [[nodiscard]] bool wants_completions() const { return glance(request_) != nullptr; }

  // For the newest request in `slots`, before the provider has it.
  void start(TimedRequest& request, const Slots& slots) {
    if (request_.load() != none_) return;
    request.slots = &slots;
    request.position = slots.posted();
    request.posted_ns = monotonic_ns();
    request_.store(&request, std::memory_order_release);
  }

  void stop_if_complete() {
    TimedRequest* request = request_;
    if (request == none_ || Slots::ahead(request->position, request->slots->freed()) > 0) return;
    if (!request->slots->has_failed())
      request->delay_ns.store(monotonic_ns() - request->posted_ns, std::memory_order_relaxed);
    request_.store(none_, std::memory_order_release);
  }

  void forget(TimedRequest* request) { request_.compare_exchange_strong(request, none_); }

 private:
  static inline constinit TimedRequest placeholder;

  TimedRequest* const none_;
  std::atomic<TimedRequest*> request_;
};

}  // namespace perf_shim
