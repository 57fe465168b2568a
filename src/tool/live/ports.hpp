// What the kernel says of the host's RDMA ports, whatever the board says.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim::cli {

// With all its virtual functions that have a device here.
struct PhysicalPort {
  std::string key;  // as on the board
  std::string device;
  std::vector<std::string> device_files;  // such as "uverbs0"
  double link_bytes_per_ns = 0;
  std::optional<PerDirection<std::uint64_t>> counted_bytes;
};

std::vector<PhysicalPort> read_ports();

// A process that has a device open, but whose traffic the board cannot show.
struct Stranger {
  pid_t pid;
  uid_t owner;
  std::string command;
  std::string device_file;
  std::string_view reason;
};

// Those that we may look into: all for root, and else our own user's.
std::vector<Stranger> find_strangers(const std::string& board_directory);

}  // namespace perf_shim::cli
