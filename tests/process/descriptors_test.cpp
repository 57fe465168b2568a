#include <fcntl.h>
#include <sys/resource.h>

#include <ctime>
#include <fstream>
#include <list>

#include "support/child.hpp"
#include "support/scratch.hpp"
#include "watched_connection.hpp"

namespace {

// The log and the board come and go.
constexpr long passing_descriptors = 8;

long open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

std::list<WatchedConnection> use_channels(const Fixture& fixture, long count) {
  std::list<WatchedConnection> made;
  while (std::ssize(made) < count) {
    expect(made.emplace_back(fixture).write_and_sleep(Fixture::large_bytes / 4), "no event");
  }
  return made;
}

// As a daemon does. It makes no verbs call afterwards, and exits with the device open.
[[noreturn]] void close_all_and_reopen(const std::vector<std::filesystem::path>& files) {
  const Fixture fixture;
  const WatchedConnection watched(fixture);
  for (int round = 0; round < 100; ++round) {
    expect(watched.write_and_sleep(Fixture::large_bytes), "no event");
  }
  closefrom(3);
  std::vector<int> descriptors(files.size());
  std::ranges::transform(files, descriptors.begin(),
                         [](const auto& file) { return open(file.c_str(), O_RDWR); });

  const std::clock_t before = std::clock();
  Fixture::pause(2500);  // for a busy job's record to be renewed, and then withdrawn
  const auto cpu_ms = (std::clock() - before) * 1000 / CLOCKS_PER_SEC;
  expect(cpu_ms < 250, "a thread ran for " + std::to_string(cpu_ms) + " ms while the job slept");
  for (const int descriptor : descriptors) {
    expect(lseek(descriptor, 0, SEEK_CUR) == 0, "a file was read, written or closed");
  }
  std::exit(0);
}

}  // namespace

TEST_CASE("files that take the numbers of closed descriptors are left alone", "[closefrom]") {
  const ScratchDirectory scratch;
  const std::string text(4096, 'x');
  std::vector<std::filesystem::path> files;
  while (files.size() < 64) {
    std::ofstream(files.emplace_back(scratch.path / std::to_string(files.size()))) << text;
  }
  CHECK(run_in_child([&] { close_all_and_reopen(files); }) == "exit 0");
  const auto is_changed = [&](const std::filesystem::path& file) {
    std::ifstream stream(file);
    return std::string(std::istreambuf_iterator<char>(stream), {}) != text;
  };
  CHECK(std::ranges::count_if(files, is_changed) == 0);
}

TEST_CASE_METHOD(Fixture, "a channel takes at most two descriptors", "[channel-descriptors]") {
  constexpr long channels = 100;
  const auto first = use_channels(*this, 1);
  const long before = open_descriptors();
  const auto others = use_channels(*this, channels);
  CHECK(open_descriptors() - before <= 2 * channels + passing_descriptors);
}

TEST_CASE("a job can spend half of its descriptors on channels", "[descriptor-limit]") {
  CHECK(run_in_child([] {
          constexpr long channels = 200;
          const Fixture fixture;
          const auto first = use_channels(fixture, 1);
          const auto most =
              static_cast<rlim_t>(open_descriptors() + 2 * channels + passing_descriptors);
          const rlimit limit{most, most};
          expect(setrlimit(RLIMIT_NOFILE, &limit) == 0, "cannot lower the limit");
          const auto others = use_channels(fixture, channels);
          expect(std::ifstream("/dev/null").is_open(), "no descriptor is left for a file");
        }) == "exit 0");
}
