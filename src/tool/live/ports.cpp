#include "ports.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>

#include "files.hpp"
#include "perf_shim/host/board.hpp"

namespace perf_shim::cli {
namespace {

namespace fs = std::filesystem;

std::optional<PerDirection<std::uint64_t>> counters_in(const fs::path& folder, const char* sent,
                                                       const char* received,
                                                       std::uint64_t unit_bytes) {
  PerDirection<std::uint64_t> counts;
  auto& [outbound, inbound] = counts.values;
  if (!(std::ifstream(folder / sent) >> outbound) || !(std::ifstream(folder / received) >> inbound))
    return std::nullopt;
  for (std::uint64_t& count : counts.values) count *= unit_bytes;
  return counts;
}

std::optional<PerDirection<std::uint64_t>> counters_of(const fs::path& port,
                                                       const fs::path& classes) {
  // InfiniBand counts in words of four bytes, and mlx5 does so for RoCE too.
  if (auto own = counters_in(port / "counters", "port_xmit_data", "port_rcv_data", 4)) return own;
  // Soft-RoCE counts no bytes. It shares its interface's queue with all the other traffic there.
  const std::string interface = first_line_of(port / "gid_attrs/ndevs/0");
  if (interface.empty()) return std::nullopt;
  return counters_in(classes / "net" / interface / "statistics", "tx_bytes", "rx_bytes", 1);
}

std::uint64_t node_guid_of(const fs::path& device) {
  std::string digits = first_line_of(device / "node_guid");
  std::erase(digits, ':');
  return std::strtoull(digits.c_str(), nullptr, 16);
}

}  // namespace

std::vector<PhysicalPort> read_ports() {
  const char* root = std::getenv("SYSFS_PATH");  // as libibverbs does
  const fs::path classes = fs::path(root != nullptr ? root : "/sys") / "class";
  std::map<std::string, std::string> files_by_device;
  for (const fs::path& file : entries_of(classes / "infiniband_verbs"))
    files_by_device[first_line_of(file / "ibdev")] = file.filename();

  std::vector<PhysicalPort> ports;
  for (const fs::path& device : entries_of(classes / "infiniband")) {
    for (const fs::path& folder : entries_of(device / "ports")) {
      const auto number = static_cast<unsigned>(std::atoi(folder.filename().c_str()));
      const std::string key = physical_port_key(device, node_guid_of(device), number);
      auto port = std::ranges::find(ports, key, &PhysicalPort::key);
      if (port == ports.end()) port = ports.insert(port, {key, device.filename()});
      port->device_files.push_back(files_by_device[device.filename()]);
      const double gbps = std::atof(first_line_of(folder / "rate").c_str());
      port->link_bytes_per_ns = std::max(port->link_bytes_per_ns, gbps / 8);
      // Each function counts only its own traffic.
      const auto counts = counters_of(folder, classes);
      if (!counts) continue;
      if (!port->counted_bytes) port->counted_bytes.emplace();
      for (const Direction direction : directions)
        (*port->counted_bytes)[direction] += (*counts)[direction];
    }
  }
  return ports;
}

}  // namespace perf_shim::cli
