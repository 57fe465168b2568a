#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <utility>

#include "support/child.hpp"
#include "support/fixture.hpp"

namespace {

thread_local std::atomic<bool>* epoll_ctl_has_begun = nullptr;

}  // namespace

// Holds a thread in the middle of changing what the channel's descriptor shows.
extern "C" int epoll_ctl(int epoll, int operation, int descriptor, epoll_event* event) noexcept {
  if (std::atomic<bool>* begun = std::exchange(epoll_ctl_has_begun, nullptr)) {
    *begun = true;
    Fixture::pause(100);
  }
  return static_cast<int>(syscall(SYS_epoll_ctl, epoll, operation, descriptor, event));
}

namespace {

struct ChannelFixture : Fixture {
  [[nodiscard]] bool is_readable(int timeout_ms) const {
    pollfd descriptor{channel->fd, POLLIN, 0};
    return poll(&descriptor, 1, timeout_ms) == 1;
  }

  // Returns the CQ, or null with errno set.
  [[nodiscard]] ibv_cq* take_event() const {
    ibv_cq* source_cq = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel.get(), &source_cq, &context) != 0) return nullptr;
    ibv_ack_cq_events(source_cq, 1);
    return source_cq;
  }

  void arm(int solicited_only = 0) const {
    REQUIRE(ibv_req_notify_cq(watched.get(), solicited_only) == 0);
  }

  // Leaves the shim, if it is there, filtering the channel's events.
  void carry_hidden_completions() const {
    write(connection, 0, large_bytes);
    REQUIRE(succeeds(watched.get(), 0));
  }

  rig::Owned<ibv_comp_channel> channel = rig::own(ibv_create_comp_channel(near.context.get()));
  rig::Owned<ibv_cq> watched = near.make_cq(16, channel.get());
  rig::Connection connection = connect({}, watched.get());
};

}  // namespace

TEST_CASE_METHOD(ChannelFixture, "a large request raises one event, when it is complete") {
  const bool waits_in_poll = GENERATE(false, true);
  for (std::uint64_t round = 1; round <= 3; ++round) {
    source.fill(round);
    arm();
    write(connection, round, large_bytes);
    if (waits_in_poll) REQUIRE(is_readable(30'000));
    REQUIRE(take_event() == watched.get());
    ibv_wc wc{};
    REQUIRE(ibv_poll_cq(watched.get(), 1, &wc) == 1);
    CHECK(wc.wr_id == round);
    CHECK(has_arrived(large_bytes));
    CHECK_FALSE(is_readable(20));
  }
}

TEST_CASE_METHOD(ChannelFixture,
                 "arming before polling, as perftest does, raises no second event") {
  arm();
  for (std::uint64_t round = 0; round < 12; ++round) {
    write(connection, round, round % 4 == 3 ? large_bytes : 8);
    REQUIRE(take_event() == watched.get());
    arm();
    ibv_wc wc{};
    REQUIRE(ibv_poll_cq(watched.get(), 1, &wc) == 1);
    REQUIRE_FALSE(is_readable(5));
  }
}

TEST_CASE_METHOD(ChannelFixture, "unsignalled work raises no event and keeps the CQ armed") {
  arm();
  write(connection, 1, large_bytes, 0);
  REQUIRE(arrives(large_bytes));
  CHECK_FALSE(is_readable(50));
  write(connection, 2, 8);
  CHECK(take_event() == watched.get());
  CHECK(succeeds(watched.get(), 2));
}

TEST_CASE_METHOD(ChannelFixture, "an event for a completion that was purged costs no later one") {
  const bool is_read_first = GENERATE(false, true);
  rig::Connection other = connect({}, watched.get());
  arm();
  write(other, 1, 8);
  REQUIRE(is_readable(30'000));
  if (is_read_first) REQUIRE(take_event() == watched.get());
  other.near.reset();
  if (!is_read_first) REQUIRE(take_event() == watched.get());
  arm();
  for (ibv_wc left{}; ibv_poll_cq(watched.get(), 1, &left) > 0;) CHECK(left.wr_id == 1);
  write(connection, 2, large_bytes);
  CHECK(is_readable(10'000));
}

TEST_CASE_METHOD(ChannelFixture, "a CQ that is not armed raises no event") {
  carry_hidden_completions();
  CHECK_FALSE(is_readable(50));
}

TEST_CASE_METHOD(ChannelFixture, "an event comes even if its completion is polled first") {
  arm();
  carry_hidden_completions();
  CHECK(is_readable(30'000));
  CHECK(take_event() == watched.get());
}

TEST_CASE_METHOD(ChannelFixture, "arming reports a completion that is still unpolled",
                 "[emulated]") {
  write(connection, 1, large_bytes);
  post_stuck_send(connection, 2);
  write(connection, 3, large_bytes);
  REQUIRE(arrives(large_bytes));
  pause(50);
  arm();
  CHECK(is_readable(30'000));
}

TEST_CASE_METHOD(ChannelFixture, "that report wakes a sleeper, and uses the arming up",
                 "[emulated]") {
  const bool sleeps_already = GENERATE(false, true);
  ibv_cq* woken_by = nullptr;
  std::jthread sleeper;
  if (sleeps_already) sleeper = std::jthread([&] { woken_by = take_event(); });
  pause(20);
  release_send(connection);
  for (const std::uint64_t wr_id : {1U, 2U, 3U}) post_stuck_send(connection, wr_id);
  pause(50);
  arm();
  if (sleeps_already) {
    sleeper.join();
  } else {
    woken_by = take_event();
  }
  REQUIRE(woken_by == watched.get());
  release_send(connection);
  CHECK(succeeds(watched.get(), 1));
  CHECK(succeeds(watched.get(), 2));
  CHECK_FALSE(is_readable(50));
}

TEST_CASE_METHOD(ChannelFixture, "armings do not add up while an event is unread", "[emulated]") {
  for (std::uint64_t round = 0; round < 10; ++round) {
    arm();
    write(connection, round, 8);
    REQUIRE(succeeds(watched.get(), round));
  }
  REQUIRE(take_event() == watched.get());
  REQUIRE_FALSE(is_readable(20));
  arm();
  carry_hidden_completions();
  CHECK(take_event() == watched.get());
  CHECK_FALSE(is_readable(50));
}

TEST_CASE_METHOD(ChannelFixture, "a child that closes the device leaves its parent's events alone",
                 "[emulated][fork]") {
  const pid_t child = fork();
  if (child == 0) {
    close(near.context->cmd_fd);  // or the provider would free the parent's doorbell pages
    _exit(ibv_close_device(near.context.get()));
  }
  CHECK(await_child(child, std::chrono::seconds(30)) == "exit 0");
  arm();
  write(connection, 1, large_bytes);
  CHECK(is_readable(30'000));
}

TEST_CASE_METHOD(ChannelFixture, "a solicited arming ignores all but solicited receives") {
  arm(1);
  carry_hidden_completions();
  rig::post_receive(connection.near.get(), 1, source.sge(0, 64));
  rig::post_receive(connection.near.get(), 2, source.sge(0, 64));
  ibv_send_wr send{.opcode = IBV_WR_SEND};
  ibv_send_wr* bad_wr = nullptr;
  REQUIRE(ibv_post_send(connection.far.get(), &send, &bad_wr) == 0);
  REQUIRE(succeeds(watched.get(), 1));
  CHECK_FALSE(is_readable(20));
  send.send_flags = IBV_SEND_SOLICITED;
  REQUIRE(ibv_post_send(connection.far.get(), &send, &bad_wr) == 0);
  CHECK(take_event() == watched.get());
}

TEST_CASE_METHOD(ChannelFixture, "a non-blocking channel says when it has nothing") {
  if (GENERATE(false, true)) carry_hidden_completions();
  REQUIRE(fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0);
  arm();
  CHECK(take_event() == nullptr);
  CHECK(errno == EAGAIN);
  write(connection, 1, 8);
  REQUIRE(is_readable(30'000));
  CHECK(take_event() == watched.get());
}

TEST_CASE_METHOD(ChannelFixture, "a readable channel has an event, even as the first split begins",
                 "[readable]") {
  REQUIRE(fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0);
  arm();
  write(connection, 1, 8);
  REQUIRE(is_readable(30'000));
  std::atomic<bool> is_under_way = false;
  const std::jthread poster([&] {
    epoll_ctl_has_begun = &is_under_way;
    write(connection, 2, large_bytes, 0);
    is_under_way = true;
  });
  while (!is_under_way) pause(1);
  CHECK(take_event() == watched.get());
}

TEST_CASE_METHOD(ChannelFixture, "an event that was shown stays, though its completion has gone",
                 "[readable]") {
  REQUIRE(fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0);
  arm();
  {
    const auto doomed = connect({}, watched.get());
    write(doomed, 1, 8);
    REQUIRE(is_readable(30'000));
  }
  write(connection, 2, large_bytes, 0);
  REQUIRE(arrives(large_bytes));
  CHECK(take_event() == watched.get());
}

TEST_CASE_METHOD(ChannelFixture,
                 "a thread that sleeps from before the first split gets its event") {
  arm();
  ibv_cq* woken_by = nullptr;
  std::jthread sleeper([&] { woken_by = take_event(); });
  pause(20);
  write(connection, 1, large_bytes);
  sleeper.join();
  CHECK(woken_by == watched.get());
  CHECK(has_arrived(large_bytes));
}

TEST_CASE_METHOD(ChannelFixture, "events go on while large and small requests alternate") {
  for (std::uint64_t round = 0; round < 12; ++round) {
    arm();
    write(connection, round, round % 6 == 0 ? large_bytes : 8);
    REQUIRE(take_event() == watched.get());
    REQUIRE(succeeds(watched.get(), round));
    pause(60);  // the shim steps aside after a calm spell
  }
}

TEST_CASE_METHOD(ChannelFixture, "a signal ends the wait unless its handler asks for a restart") {
  if (GENERATE(false, true)) carry_hidden_completions();
  const bool restarts = GENERATE(false, true);
  struct sigaction action {};
  action.sa_handler = [](int) {};
  action.sa_flags = restarts ? SA_RESTART : 0;
  sigaction(SIGUSR1, &action, nullptr);

  arm();
  std::atomic<int> outcome = -1;
  std::jthread sleeper([&] { outcome = take_event() != nullptr ? 0 : errno; });
  for (int sent = 0; sent < (restarts ? 5 : 3000) && outcome == -1; ++sent) {
    pthread_kill(sleeper.native_handle(), SIGUSR1);
    pause(10);
  }
  write(connection, 1, 8);
  sleeper.join();
  CHECK(outcome == (restarts ? 0 : EINTR));
}

TEST_CASE_METHOD(ChannelFixture, "a thread that waits for an event can be cancelled", "[cancel]") {
  if (GENERATE(false, true)) carry_hidden_completions();
  pthread_t sleeper{};
  const auto wait = [](void* self) -> void* {
    return static_cast<ChannelFixture*>(self)->take_event();
  };
  REQUIRE(pthread_create(&sleeper, nullptr, wait, this) == 0);
  pause(20);
  pthread_cancel(sleeper);
  void* result = nullptr;
  pthread_join(sleeper, &result);
  CHECK(result == PTHREAD_CANCELED);

  arm();
  write(connection, 1, large_bytes);
  CHECK(take_event() == watched.get());
}

TEST_CASE_METHOD(ChannelFixture, "a CQ takes its unread events with it") {
  arm();
  carry_hidden_completions();
  REQUIRE(is_readable(30'000));
  CHECK(watched->channel == channel.get());
  CHECK(ibv_destroy_comp_channel(channel.get()) == EBUSY);
  connection.near.reset();
  CHECK(ibv_destroy_cq(watched.release()) == 0);
  CHECK_FALSE(is_readable(0));
  CHECK(ibv_destroy_comp_channel(channel.release()) == 0);
}

TEST_CASE_METHOD(ChannelFixture, "an extended CQ can share the channel") {
  ibv_cq_init_attr_ex attributes{.cqe = 16, .channel = channel.get()};
  const auto extended =
      rig::own(ibv_cq_ex_to_cq(ibv_create_cq_ex(near.context.get(), &attributes)));
  const auto other = connect({}, extended.get());
  carry_hidden_completions();
  REQUIRE(ibv_req_notify_cq(extended.get(), 0) == 0);
  write(other, 1, large_bytes);
  CHECK(take_event() == extended.get());
  CHECK(succeeds(extended.get(), 1));
}

// Without a log and without a managed QP, nothing else starts the shim's thread.
TEST_CASE_METHOD(Fixture, "a channel of many CQs wakes a process that only receives",
                 "[.receiver]") {
  const auto channel = rig::own(ibv_create_comp_channel(near.context.get()));
  std::vector<rig::Owned<ibv_cq>> cqs(20);
  std::ranges::generate(cqs, [&] { return near.make_cq(4, channel.get()); });
  ibv_qp_init_attr attributes{.send_cq = cqs[0].get(),
                              .recv_cq = cqs[0].get(),
                              .cap = {0, 4, 0, 1, 0},
                              .qp_type = IBV_QPT_RC};
  const auto qp = rig::own(ibv_create_qp(near.pd.get(), &attributes));
  ibv_qp_attr ready{.qp_state = IBV_QPS_INIT, .port_num = 1};
  REQUIRE(ibv_modify_qp(qp.get(), &ready,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
  rig::post_receive(qp.get(), 1, source.sge(0, 8));
  REQUIRE(ibv_req_notify_cq(cqs[0].get(), 0) == 0);
  const std::jthread flusher([&] {
    pause(50);
    rig::move_to(qp.get(), IBV_QPS_ERR);
  });
  alarm(30);
  ibv_cq* woken = nullptr;
  void* context = nullptr;
  REQUIRE(ibv_get_cq_event(channel.get(), &woken, &context) == 0);
  alarm(0);
  ibv_ack_cq_events(woken, 1);
  CHECK(next(woken).wr_id == 1);
}
