// The board's file system stops answering, as a network's can.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include <atomic>
#include <filesystem>

#include "support/child.hpp"
#include "watched_connection.hpp"

namespace {

std::atomic<bool> board_is_stalled = false;
std::atomic<bool> board_has_caught_a_call = false;

// It gives up in the end, so that a job that waits for it fails and does not hang.
void stall_if_on_board(std::string_view path) {
  const char* board = std::getenv("PERF_SHIM_DIR");
  if (!board_is_stalled || board == nullptr || !path.starts_with(board)) return;
  board_has_caught_a_call = true;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (board_is_stalled && std::chrono::steady_clock::now() < deadline) Fixture::pause(1);
  board_is_stalled = false;
}

}  // namespace

extern "C" int access(const char* path, int mode) noexcept {
  stall_if_on_board(path);
  return static_cast<int>(syscall(SYS_faccessat, AT_FDCWD, path, mode));
}

extern "C" DIR* opendir(const char* path) {
  stall_if_on_board(path);
  return reinterpret_cast<decltype(&opendir)>(dlsym(RTLD_NEXT, "opendir"))(path);
}

extern "C" ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  if (board_is_stalled) {
    std::error_code ignored;
    const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
    stall_if_on_board(std::filesystem::read_symlink(link, ignored).native());
  }
  return syscall(SYS_pwrite64, descriptor, bytes, size, offset);
}

namespace {

// Keeps the job on the board until a call is caught. Without the shim, none would be.
void await_caught_call(const WatchedConnection& busy) {
  if (std::getenv("PERF_SHIM_LOG") == nullptr) return;
  while (!board_has_caught_a_call) {
    expect(Fixture::post(busy.connection,
                         {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED}) == 0 &&
               Fixture::succeeds(busy.cq.get(), 0),
           "an empty WRITE failed");
    Fixture::pause(1);
  }
}

std::string run_during_stall(const auto& action) {
  return run_in_child(
      [&] {
        const Fixture fixture;
        const WatchedConnection watched(fixture);
        const WatchedConnection busy(fixture);
        expect(watched.write_and_sleep(8), "no event");
        board_is_stalled = true;
        await_caught_call(busy);
        action(fixture, watched);
        expect(board_is_stalled.exchange(false), "it waited for the board");
      },
      std::chrono::seconds(30));
}

}  // namespace

TEST_CASE("QPs come and go while the board stalls", "[board-and-qps]") {
  CHECK(run_during_stall([](const Fixture& fixture, const WatchedConnection&) {
          const auto connection = fixture.connect();
          fixture.write(connection, 1, Fixture::large_bytes);
          expect(Fixture::succeeds(fixture.cq.get(), 1), "the WRITE failed");
        }) == "exit 0");
}

TEST_CASE("the first QP does not wait for the board", "[board-and-first-qp]") {
  CHECK(run_in_child([] {
          board_is_stalled = true;
          const Fixture fixture;
          const WatchedConnection first(fixture);
          await_caught_call(first);
          expect(board_is_stalled.exchange(false), "it waited for the board");
        }) == "exit 0");
}

// Those of a scheduled QP do wait, since the thread that moves its work is the one that stalls.
TEST_CASE("a passing QP's events come while the board stalls", "[board-and-events]") {
  CHECK(run_during_stall([](const Fixture& fixture, const WatchedConnection& watched) {
          expect(watched.write_and_sleep(8), "no event for a small WRITE");
          expect(WatchedConnection(fixture).write_and_sleep(8), "no event on a new channel");
        }) == "exit 0");
}

TEST_CASE("a job forks while the board stalls", "[board-and-fork]") {
  CHECK(run_during_stall([](const Fixture&, const WatchedConnection&) {
          const pid_t forked = fork();
          if (forked == 0) _exit(0);
          expect(await_child(forked, std::chrono::seconds(10)) == "exit 0", "its child failed");
        }) == "exit 0");
}
