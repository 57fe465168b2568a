// What a neighbour, or anybody else, can do to the records on a board.
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "host.hpp"
#include "perf_shim/base/hash.hpp"
#include "perf_shim/schedule/window.hpp"

namespace {

// After a change, as a writer that knows the format would.
Block resealed(Block bytes) {
  const std::uint64_t checksum = stable_hash(std::span(bytes).first(record_bytes - 8));
  std::memcpy(&bytes[record_bytes - 8], &checksum, sizeof checksum);
  return bytes;
}

}  // namespace

TEST_CASE_METHOD(Host,
                 "a neighbour stopped or killed at any instant is forgotten within a second") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    fs::remove_all(directory);
    const pid_t neighbour = fork();
    REQUIRE(neighbour >= 0);
    if (neighbour == 0) {
      umask(077);
      alarm(60);
      for (;; rmdir(directory.c_str())) {
        Board board(directory);
        board.publish("1-1", record, true);
        board.publish("1-1", record, false);
      }
    }
    usleep(static_cast<useconds_t>(random() % 3000));
    kill(neighbour, SIGSTOP);
    waitpid(neighbour, nullptr, WUNTRACED);
    // It may have been anywhere, and must hold nothing that others need.
    CHECK((!exists(directory) || status(directory).permissions() == static_cast<fs::perms>(01777)));
    CHECK(read().records.size() <= 1);
    CHECK(read(1_s - Board::heartbeat_ns).records.empty());
    Board newcomer(directory);
    newcomer.publish("1-2", record, true);
    CHECK(reader.read("1-2", own_tenant, now_ns).records.size() == 1);
    newcomer.withdraw("1-2");

    kill(neighbour, SIGKILL);
    waitpid(neighbour, nullptr, 0);
    read(1000_s);
    REQUIRE(fs::is_empty(directory));
  }
}

TEST_CASE_METHOD(Host, "a record that is cut short lasts out its lifetime, and is then mended") {
  Board writer(directory);
  writer.publish("1-1", record, true);
  REQUIRE(read().records.size() == 1);
  fs::resize_file(fs::directory_iterator(directory)->path(), 100);
  CHECK(read().records.size() == 1);
  CHECK(read(1_s).records.empty());
  CHECK(read().records.empty());
  writer.publish("1-1", record, false);
  CHECK(read().records.size() == 1);
}

TEST_CASE_METHOD(Host, "a record of a later version is read as far as we understand it") {
  Block bytes = encode(record);
  bytes[4] = std::byte{9};  // the version
  bytes[7] = std::byte{9};  // a mode yet to be invented
  write("1-1.new", resealed(bytes), std::string(5000, 'x'));
  const Record seen = *read().records.at(0);
  CHECK(seen.presence.tenant_class == TenantClass::bulk);
  CHECK(seen.mode == Mode::automatic);
}

TEST_CASE("no record, however wild, takes a process's last piece or lifts its share above one") {
  std::mt19937_64 random(1);
  Presence self{.tenant_id = 0, .tenant_class = TenantClass::bulk};
  self.load[Direction::outbound] = {true, true, 1, 2_us};
  for (int trial = 0; trial < 5000; ++trial) {
    std::vector<Presence> neighbours;
    while (neighbours.size() < 3) {
      Block bytes = encode(Record{});
      for (std::byte& byte : std::span(bytes).subspan(6)) {
        byte = static_cast<std::byte>(std::array{0UL, 0UL, 1UL, 255UL, random()}[random() % 5]);
      }
      neighbours.push_back(decode(resealed(bytes)).value().presence);
      neighbours.back().tenant_id %= 3;
    }
    const Directive directive =
        decide(Direction::outbound, self, neighbours, {.cap_bytes_per_ns = 1}).directive;
    REQUIRE((directive.share > 0 && directive.share <= 1));
    REQUIRE((directive.cap_bytes_per_ns > 0 && directive.cap_bytes_per_ns <= 1));
    Window window;
    window.steer(directive);
    REQUIRE(window.window_bytes() >= min_piece_bytes);
    REQUIRE(window.piece_bytes() >= min_piece_bytes);
    REQUIRE(window.limits(1_s).window_bytes > 0);
  }
}

TEST_CASE_METHOD(Host, "a record comes back when its name is taken or its directory is moved") {
  Board writer(directory);
  writer.publish("1-1", record, true);
  SECTION("taken") {
    const fs::path path = fs::directory_iterator(directory)->path();
    fs::remove(path);
    REQUIRE(mkfifo(path.c_str(), 0666) == 0);
  }
  SECTION("moved") { fs::rename(directory, scratch.path / "elsewhere"); }
  writer.read("1-1", own_tenant, now_ns);
  writer.publish("1-1", record, false);
  CHECK(read().records.size() == 1);
}

TEST_CASE_METHOD(Host, "a board that is a file has no neighbours") {
  fs::remove(directory);
  std::ofstream(directory) << "text";
  reader.publish("1-1", record, true);
  CHECK(read().records.empty());
  reader.withdraw("1-1");
  CHECK(fs::file_size(directory) == 4);
}
