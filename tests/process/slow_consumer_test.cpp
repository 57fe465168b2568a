#include <array>

#include "support/fixture.hpp"

namespace {

// Time is counted in round trips of a tiny WRITE. They pass only while both the NIC and the job
// run, so a busy machine does not add to them.
struct SlowConsumer : Fixture {
  enum Stream : std::uint8_t { fast_stream, slow_stream, clock_stream };
  static constexpr std::size_t message_bytes = 64 * 1024UL;
  static constexpr int slow_depth = 256;
  // Quick enough never to look stuck.
  static constexpr std::chrono::microseconds consumer_period{1000};

  void send_slowly() {
    rig::require(post(slow, IBV_WR_SEND, slow_stream, message_bytes) == 0, "cannot post");
    ++sends_without_receive;
  }

  bool poll_receive() {
    ibv_wc wc{};
    return ibv_poll_cq(far_cq.get(), 1, &wc) > 0;
  }

  void consume_if_due() {
    const auto now = std::chrono::steady_clock::now();
    if (sends_without_receive == 0 || now < next_receive) return;
    while (poll_receive()) continue;
    release_send(slow);
    --sends_without_receive;
    next_receive = now + consumer_period;
  }

  // While the fast QP writes 32 MiB, after as much again in which the shim can tell the two apart.
  int count_round_trips(int slow_sends) {
    constexpr int fast_writes = 1024;
    constexpr int fast_depth = 8;
    for (int posted = 0; posted < slow_sends; ++posted) send_slowly();
    for (int posted = 0; posted < fast_depth; ++posted) write(fast, fast_stream, message_bytes);
    write(clock, clock_stream, 8);
    int round_trips = 0;
    for (int done = 0; done < fast_writes;) {
      consume_if_due();
      ibv_wc wc{};
      if (ibv_poll_cq(own_cq.get(), 1, &wc) == 0) {
        std::this_thread::yield();
        continue;
      }
      rig::require(wc.status == IBV_WC_SUCCESS, "a request failed");
      if (wc.wr_id == slow_stream) {
        send_slowly();
      } else if (wc.wr_id == clock_stream) {
        round_trips += static_cast<int>(done >= fast_writes / 2);
        write(clock, clock_stream, 8);
      } else if (++done + fast_depth <= fast_writes) {
        write(fast, fast_stream, message_bytes);
      }
    }
    while (poll_receive()) continue;
    for (; sends_without_receive > 0; --sends_without_receive) release_send(slow);
    rig::collect(own_cq.get(), static_cast<std::size_t>(slow_sends) + 1);
    while (poll_receive()) continue;
    return round_trips;
  }

  rig::Owned<ibv_cq> own_cq = near.make_cq(2 * slow_depth);
  rig::Connection slow = connect({.depth = slow_depth, .receives = 2 * slow_depth}, own_cq.get());
  rig::Connection fast = connect({}, own_cq.get());
  rig::Connection clock = connect({}, own_cq.get());
  int sends_without_receive = 0;
  std::chrono::steady_clock::time_point next_receive;
};

}  // namespace

TEST_CASE_METHOD(SlowConsumer, "a fast QP does not keep a slow consumer's pace",
                 "[slow-consumer]") {
  constexpr std::size_t rounds = 5;
  std::array<int, rounds> alone{};
  std::array<int, rounds> beside{};
  for (std::size_t round = 0; round < rounds; ++round) {
    alone.at(round) = count_round_trips(0);
    beside.at(round) = count_round_trips(slow_depth);
  }
  CAPTURE(alone, beside);
  // The best round against a typical one, since paced rounds differ widely.
  std::ranges::sort(alone);
  CHECK(std::ranges::min(beside) <= 4 * alone[rounds / 2]);
  CHECK(has_arrived(message_bytes));
}
