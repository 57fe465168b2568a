// The counters that outlive a process.
#include "perf_shim/host/totals.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <list>
#include <thread>

#include "host.hpp"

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
