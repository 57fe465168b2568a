#include "perf_shim/queue/stopwatch.hpp"

#include "support/catch.hpp"

using namespace perf_shim;

namespace {

struct TimedQueue {
  void post() { slots.take(slots.tail().posted + 1, true); }

  Slots slots{4};
  TimedRequest request;
};

}  // namespace

TEST_CASE_METHOD(TimedQueue, "a request is timed until its own completion") {
  const bool always = GENERATE(false, true);
  Stopwatch stopwatch(always);
  CHECK(stopwatch.wants_completions() == always);
  post();
  post();
  stopwatch.start(request, slots);
  post();
  stopwatch.start(request, slots);
  CHECK(stopwatch.wants_completions());

  slots.free_to_next_mark();
  stopwatch.stop_if_complete();
  CHECK(request.delay_ns == 0);
  sleep_for(1_ms);
  slots.free_to_next_mark();
  stopwatch.stop_if_complete();
  CHECK(request.delay_ns >= 1_ms);
  CHECK(stopwatch.wants_completions() == always);
}

TEST_CASE_METHOD(TimedQueue, "a request that fails, or whose QP goes, gives no delay") {
  Stopwatch stopwatch(false);
  post();
  stopwatch.start(request, slots);
  SECTION("it fails") { slots.fail(); }
  SECTION("its QP goes") { stopwatch.forget(&request); }
  stopwatch.stop_if_complete();
  CHECK(request.delay_ns == 0);
  CHECK_FALSE(stopwatch.wants_completions());
}
