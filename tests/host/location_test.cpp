// Finding the board, and naming a port.
#include "perf_shim/host/location.hpp"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "host.hpp"
#include "perf_shim/base/hash.hpp"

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
