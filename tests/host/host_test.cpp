// The board's faults, the orders on it and the names of ports.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <list>
#include <random>
#include <thread>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/base/hash.hpp"
#include "perf_shim/host/board.hpp"
#include "perf_shim/host/location.hpp"
#include "perf_shim/host/totals.hpp"
#include "perf_shim/schedule/window.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"

using namespace perf_shim;
namespace fs = std::filesystem;

namespace {

constexpr std::uint64_t own_tenant = 7;
constexpr uid_t own_user = 1001;

// After a change, as a writer that knows the format would.
Block resealed(Block bytes) {
  const std::uint64_t checksum = stable_hash(std::span(bytes).first(record_bytes - 8));
  std::memcpy(&bytes[record_bytes - 8], &checksum, sizeof checksum);
  return bytes;
}

struct Host {
  // As a heartbeat does, which wakes nobody.
  void write(const std::string& name, const Block& bytes, const std::string& tail = "") {
    std::ofstream& file = files.try_emplace(name, directory / name).first->second;
    file.seekp(0).write(reinterpret_cast<const char*>(bytes.data()), record_bytes)
        << tail << std::flush;
  }
  void put(const std::string& name, const Block& bytes) {
    write(name, bytes);
    fs::permissions(directory / name, static_cast<fs::perms>(0644));
  }
  Board::View read(std::int64_t later_ns = 0) {
    return reader.read("1-1", own_tenant, now_ns + later_ns);
  }

  std::int64_t now_ns = wall_clock_ns();
  Record record{.presence = {.tenant_class = TenantClass::bulk}, .written_ns = now_ns};
  ScratchDirectory scratch;
  fs::path directory = scratch.path / "board";
  Board reader{directory};
  std::map<std::string, std::ofstream> files;  // as their processes keep them open
};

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

TEST_CASE_METHOD(Host, "of a crowd, few records are read, but what matters is seen at once") {
  const auto count = [](const Board::View& view, TenantClass wanted) {
    return std::ranges::count(view.records, wanted,
                              [](const Record* each) { return each->presence.tenant_class; });
  };
  Record busy = record;
  busy.presence.load[Direction::outbound].bytes_per_ns = 10;
  put("1-1.busy", encode(busy));
  const auto beat = [&](std::int64_t later_ns) {
    record.written_ns = now_ns + later_ns;
    for (int index = 0; index < 255; ++index) write("1-1." + std::to_string(index), encode(record));
  };
  beat(0);
  reader.acknowledge_changes();
  CHECK(read().records.size() == 256);
  CHECK(read().cost < 20);
  CHECK_FALSE(read().has_changed);

  beat(800_ms);
  CHECK(read(800_ms).records.size() == 255);  // the busy one has died
  record.presence.tenant_class = TenantClass::latency;
  put("1-1.100", encode(record));
  CHECK(reader.acknowledge_changes());
  CHECK(count(read(800_ms), TenantClass::latency) == 1);

  files.erase("1-1.100");  // it is killed
  CHECK(count(read(800_ms), TenantClass::latency) == 1);
  record.presence.tenant_class = TenantClass::bulk;
  record.written_ns = now_ns + 1600_ms;
  for (auto& [name, file] : files) write(name, encode(record));
  CHECK(count(read(1600_ms), TenantClass::latency) == 0);
  CHECK(read(2400_ms).records.empty());
}

TEST_CASE_METHOD(Host, "stray files and dead records cost nothing after the first look") {
  Record dead = record;
  dead.written_ns -= 1_s;
  for (int index = 0; index < 1000; ++index) {
    std::ofstream(directory / ("stray." + std::to_string(index))).close();
    put("1-1." + std::to_string(index), encode(dead));
    files.clear();
  }
  CHECK(read().cost <= 256);
  CHECK(read().cost == 0);
  std::ofstream(directory / "another").close();
  CHECK_FALSE(reader.acknowledge_changes());

  Board newcomer(directory);
  newcomer.publish("1-1", record, true);
  CHECK(reader.acknowledge_changes());
  CHECK(reader.take_news("1-1"));
  const Board::View view = read();
  CHECK(view.records.size() == 1);
  CHECK(view.cost == 1);

  // One that was only stopped is seen as soon as it goes on.
  CHECK(read(1_s).records.empty());
  record.written_ns += 1_s;
  newcomer.publish("1-1", record, false);
  CHECK(read(1_s).records.size() == 1);
}

TEST_CASE_METHOD(Host, "an idle process does not hear of its neighbours, and then catches up") {
  read();
  reader.withdraw("1-1");
  put("1-1.new", encode(record));
  CHECK_FALSE(reader.acknowledge_changes());
  CHECK(read().records.size() == 1);
}

TEST_CASE_METHOD(Host, "without a watch, a process still finds neighbours and orders") {
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{0, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  Board unwatched(directory);
  setrlimit(RLIMIT_NOFILE, &usual);
  REQUIRE(unwatched.change_descriptor() < 0);
  CHECK(unwatched.read("1-1", own_tenant, now_ns).records.empty());
  put("1-1.new", encode(record));
  put(order_prefix_for(own_tenant) + '1', encode(Order{.tenant_id = own_tenant, .weight = 2}));
  const Board::View view = unwatched.read("1-1", own_tenant, now_ns + Board::heartbeat_ns);
  CHECK(view.records.size() == 1);
  CHECK(view.orders.value().size() == 1);
}

TEST_CASE_METHOD(Host, "totals add up, whoever holds a lock or has spoilt a file") {
  const fs::path folder = directory / totals_folder;
  const std::string stem = folder / ("1-1." + std::to_string(geteuid()));
  REQUIRE(add_to_board(directory, "1-1", {.paced_bytes = 5}));
  const Descriptor stopped(open((stem + ".0").c_str(), O_RDONLY));
  REQUIRE(flock(stopped.get(), LOCK_EX) == 0);
  std::ofstream(stem + ".1") << "text";
  REQUIRE(mkfifo((stem + ".2").c_str(), 0666) == 0);
  fs::create_symlink(scratch.path / "elsewhere", stem + ".3");
  {
    std::list<std::jthread> processes;
    while (processes.size() < 4) {
      processes.emplace_back([&] {
        for (int count = 0; count < 500; ++count) add_to_board(directory, "1-1", {.yields = 1});
      });
    }
  }
  Totals sum;
  Listing listing(folder);
  for (std::string name(listing.next()); !name.empty(); name = listing.next()) {
    Block bytes;
    sum += decode_totals(listing.read(name, bytes)).value_or(Totals{});
  }
  CHECK(sum.paced_bytes == 5);
  CHECK(sum.yields == 2000);
  CHECK_FALSE(exists(scratch.path / "elsewhere"));
}

TEST_CASE("a private /dev/shm is noticed, and the host's board is looked for elsewhere") {
  const ScratchDirectory root;
  const std::string usual = Settings{}.board_directory;
  const auto is_private = [&] { return locate_board(usual, root.path).is_private; };
  for (const char* folder : {"dev/shm", "proc/1", "proc/self/ns", "run"})
    fs::create_directories(root.path / folder);
  struct stat own {};
  stat(root.path.c_str(), &own);
  const auto mount_for_init = [&](unsigned offset) {
    std::ofstream(root.path / "proc/1/mountinfo", std::ios::app)
        << "30 28 " << major(own.st_dev) << ':' << minor(own.st_dev) + offset
        << " / /dev/shm rw - tmpfs tmpfs rw\n";
  };
  CHECK_FALSE(is_private());  // /proc hides the first process
  mount_for_init(0);
  CHECK_FALSE(is_private());

  SECTION("under Slurm") { mount_for_init(1); }
  SECTION("in a container") {
    fs::create_symlink("pid:[4026532000]", root.path / "proc/self/ns/pid");
    REQUIRE(Board::create(root.path.string() + usual));
    CHECK_FALSE(is_private());  // it shares the host's /dev/shm
    fs::remove(root.path.string() + usual);
  }
  CHECK(is_private());
  mark_as_private(root.path.string() + usual);
  CHECK(is_private());
  CHECK_FALSE(locate_board("/dev/shm/chosen", root.path).is_private);
  fs::create_directory(root.path / "run/perf-shim");
  CHECK_FALSE(is_private());
  CHECK(locate_board(usual, root.path).directory == root.path / "run/perf-shim");
}

TEST_CASE_METHOD(Host, "a board that is a file has no neighbours") {
  fs::remove(directory);
  std::ofstream(directory) << "text";
  reader.publish("1-1", record, true);
  CHECK(read().records.empty());
  reader.withdraw("1-1");
  CHECK(fs::file_size(directory) == 4);
}

TEST_CASE_METHOD(Host, "an order counts only as a plain file that nobody but its owner can write") {
  const std::string prefix = order_prefix_for(own_tenant);
  const Block order = encode(Order{.tenant_id = own_tenant, .weight = 2.5, .tenant = "a"});
  put(prefix + "good", order);
  put(prefix + "open", order);
  fs::permissions(directory / (prefix + "open"), fs::perms::all);
  put(prefix + "record", encode(record));
  fs::create_symlink(prefix + "good", directory / (prefix + "link"));
  REQUIRE(mkfifo((directory / (prefix + "fifo")).c_str(), 0644) == 0);
  const std::vector<SignedOrder> orders = read().orders.value();
  REQUIRE(orders.size() == 1);
  CHECK(orders[0].author == geteuid());
  CHECK(encode(orders[0].order) == order);
  CHECK_FALSE(orders[0].order.mode);
}

TEST_CASE_METHOD(Host, "a process without descriptors does not take the orders for withdrawn") {
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{0, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  const Board::View view = read();
  setrlimit(RLIMIT_NOFILE, &usual);
  CHECK_FALSE(view.orders);
}

TEST_CASE("a process obeys root and its own user, and locks bind all but root") {
  Settings settings;
  const auto ruled = [&](const std::vector<SignedOrder>& orders) {
    const Rulings rulings = obey(orders, settings, own_tenant, own_user);
    return std::pair(rulings.weight.value, rulings.mode.value);
  };
  const SignedOrder owners{{own_tenant, 2, Mode::always, 5}, own_user};
  const SignedOrder roots{{own_tenant, 3, std::nullopt, 1}, root_uid};
  const Order host_off{.mode = Mode::off};
  const std::pair unchanged(1.0, Mode::automatic);

  CHECK(ruled({{owners.order, own_user + 1}}) == unchanged);
  CHECK(ruled({{{own_tenant + 1, 2}, root_uid}, {host_off, own_user}}) == unchanged);
  CHECK(ruled({owners}) == std::pair(2.0, Mode::always));
  CHECK(ruled({{{own_tenant, 4, std::nullopt, 6}, own_user}, owners}).first == 4);
  CHECK(ruled({roots, owners}) == std::pair(3.0, Mode::always));
  CHECK(ruled({{host_off, root_uid}, {owners.order, root_uid}}) == std::pair(2.0, Mode::off));
  settings.weight_is_locked = true;
  CHECK(ruled({owners}) == std::pair(1.0, Mode::always));
  settings.mode_is_locked = true;
  CHECK(ruled({owners}) == unchanged);
  CHECK(ruled({roots, {host_off, root_uid}}) == std::pair(3.0, Mode::off));
}

TEST_CASE("a cap can be set and lifted, but root's and a locked one only by root") {
  Settings settings{.rate_cap_bytes_per_ns = 5};
  const auto cap = [](double bytes_per_ns, uid_t author) {
    const Order order{.tenant_id = own_tenant, .rate_cap_bytes_per_ns = bytes_per_ns};
    return SignedOrder{decode_order(encode(order)).value(), author};
  };
  const auto ruled = [&](const std::vector<SignedOrder>& orders) {
    return obey(orders, settings, own_tenant, own_user);
  };
  CHECK(ruled({}).rate_cap_bytes_per_ns.value == 5);
  CHECK(ruled({cap(0, own_user)}).rate_cap_bytes_per_ns.value == 0);
  CHECK(ruled({cap(1, root_uid), cap(0, own_user)}).rate_cap_bytes_per_ns.value == 1);
  CHECK(ruled({cap(1e-9, root_uid)}).rate_cap_bytes_per_ns.value == min_rate_cap_bytes_per_ns);
  const SignedOrder escape{{.tenant_id = own_tenant, .mode = Mode::off}, own_user};
  CHECK(ruled({cap(1, root_uid), escape}).mode.value == Mode::automatic);
  settings.rate_cap_is_locked = true;
  CHECK(ruled({cap(0, own_user)}).rate_cap_bytes_per_ns.value == 5);
}

TEST_CASE("a port is named by its physical function, whatever its device is called") {
  const ScratchDirectory sysfs;
  const fs::path bus = sysfs.path / "devices/pci0000:3a/0000:3a:00.0";
  const auto key_of = [&](const std::string& device, const fs::path& parent, unsigned port = 1) {
    const fs::path directory = parent / "infiniband" / device;
    fs::create_directories(directory);
    fs::create_directory_symlink("../..", directory / "device");
    fs::create_directory_symlink(directory, sysfs.path / device);
    return physical_port_key(sysfs.path / device, stable_hash(as_bytes(std::span(device))), port);
  };
  fs::create_directories(bus / "0000:3b:00.2");
  fs::create_directory_symlink("../0000:3b:00.0", bus / "0000:3b:00.2/physfn");

  CHECK(key_of("mlx5_0", bus / "0000:3b:00.0") == "0000:3b:00.0-1");
  CHECK(key_of("renamed", bus / "0000:3b:00.0", 2) == "0000:3b:00.0-2");
  CHECK(key_of("mlx5_1", bus / "0000:3b:00.1") == "0000:3b:00.1-1");
  CHECK(key_of("virtual", bus / "0000:3b:00.2") == "0000:3b:00.0-1");
  CHECK(key_of("sub", bus / "0000:3b:00.0/mlx5_core.sf.2") == "0000:3b:00.0-1");
  CHECK(key_of("rxe0", sysfs.path / "devices/virtual").find(':') == std::string::npos);
  CHECK(physical_port_key(sysfs.path / "missing", 0xabc, 1) == "0000000000000abc-1");
}

TEST_CASE_METHOD(Host, "a flooded directory hides neither old orders nor new neighbours") {
  put(order_prefix_for(own_tenant) + '1', encode(Order{.tenant_id = own_tenant, .weight = 2}));
  CHECK(read().orders.value().size() == 1);
  for (int count = 0; count < Listing::most_entries + 100; ++count) {
    // Links are quicker to make than files.
    const fs::path first = directory / std::to_string(count / 1000 * 1000);
    if (count % 1000 == 0) {
      std::ofstream{first};
    } else {
      fs::create_hard_link(first, directory / std::to_string(count));
    }
  }
  CHECK(read().orders.value().size() == 1);
  put("1-1.new", encode(record));
  CHECK(read().records.size() == 1);
}
