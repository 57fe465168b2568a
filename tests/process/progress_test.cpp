// Jobs that spin on a WRITE's last byte, in ways that could keep a shim from moving it.
#include <sched.h>

#include "long_write.hpp"
#include "support/child.hpp"

namespace {

void pin_to_this_core() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(static_cast<std::size_t>(sched_getcpu()), &cores);
  expect(sched_setaffinity(0, sizeof cores, &cores) == 0, "cannot pin the thread");
}

void become_real_time() {
  const sched_param lowest{1};
  expect(sched_setscheduler(0, SCHED_FIFO, &lowest) == 0, "cannot use SCHED_FIFO");
}

}  // namespace

TEST_CASE("a WRITE finishes while a real-time thread holds the job's only core", "[real-time]") {
  const bool is_real_time_from_start = GENERATE(true, false);
  CAPTURE(is_real_time_from_start);
  CHECK(run_in_child([&] {
          pin_to_this_core();
          if (is_real_time_from_start) become_real_time();
          const Fixture fixture;
          LongWrite transfer(fixture);
          const auto connection = fixture.connect();
          become_real_time();
          transfer.post(connection, 1);
          // Short, since nothing else can run on this core meanwhile.
          expect(transfer.arrives_while_spinning(std::chrono::seconds(5), [] {}),
                 "the WRITE never finished");
          expect(Fixture::succeeds(fixture.cq.get(), 1) && transfer.has_arrived(), "wrong data");
        }) == "exit 0");
}

TEST_CASE_METHOD(Fixture, "polls for no completions do not starve a WRITE", "[empty-polls]") {
  LongWrite transfer(*this);
  const auto connection = connect();
  transfer.post(connection, 1);
  REQUIRE(transfer.arrives_while_spinning(std::chrono::seconds(20), [&] {
    ibv_wc unused{};
    rig::require(ibv_poll_cq(cq.get(), 0, &unused) == 0, "a poll for nothing gave something");
  }));
  CHECK(succeeds(cq.get(), 1));
  CHECK(transfer.has_arrived());
}
