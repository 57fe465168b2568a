#include "sysfs.hpp"

#include <endian.h>

#include <bit>
#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <map>
#include <span>
#include <sstream>

#include "protocol.hpp"

namespace perf_shim::nic {
namespace {

std::string in_groups(std::span<const std::uint8_t> bytes) {
  std::ostringstream text;
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    if (index > 0 && index % 2 == 0) text << ':';
    text << std::hex << std::setfill('0') << std::setw(2) << unsigned{bytes[index]};
  }
  return text.str();
}

std::filesystem::path make_private_directory() {
  // A socket's path must be short.
  const std::string preferred = std::filesystem::temp_directory_path();
  std::string pattern = (preferred.size() < 64 ? preferred : "/tmp") + "/perf-shim-nic-XXXXXX";
  checked(mkdtemp(pattern.data()) != nullptr ? 0 : -1, "cannot create a temporary directory");
  return pattern;
}

}  // namespace

Sysfs::Sysfs(const Port& port) : root_(make_private_directory()) {
  const auto guid = std::bit_cast<std::array<std::uint8_t, 8>>(htobe64(port.node_guid()));
  std::map<std::string, std::string> files{
      // UCX takes the directory two above the device's for its PCI function.
      {"vendor", "0x15b3"},
      {"device", "0x1017"},
      {"infiniband_verbs/abi_version", "6"},
      {"infiniband_verbs/uverbs0/ibdev", "mlx5_0"},
      {"infiniband_verbs/uverbs0/abi_version", "1"},
      {"infiniband_verbs/uverbs0/dev",
       std::to_string(device_major) + ':' + std::to_string(device_minor)},
      {"infiniband/mlx5_0/node_type", "1: CA"},
      {"infiniband/mlx5_0/node_guid", in_groups(guid)},
      {"infiniband/mlx5_0/board_id", "perf-shim-emulated"},
      {"infiniband/mlx5_0/device/modalias",
       "pci:v000015B3d00001017sv000015B3sd00000001bc02sc07i00"},
      {"infiniband/mlx5_0/ports/1/pkeys/0", "0xffff"},
  };
  for (std::size_t index = 0; index < port.gids().size(); ++index) {
    const Port::Gid& gid = port.gids()[index];
    files["infiniband/mlx5_0/ports/1/gids/" + std::to_string(index)] = in_groups(gid.bytes);
    files["infiniband/mlx5_0/ports/1/gid_attrs/types/" + std::to_string(index)] =
        gid.is_roce_v2 ? "RoCE v2" : "IB/RoCE v1";
    if (port.is_roce())
      files["infiniband/mlx5_0/ports/1/gid_attrs/ndevs/" + std::to_string(index)] = "lo";
  }
  for (const auto& [name, content] : files) {
    const auto path = root_ / "class" / name;
    std::filesystem::create_directories(path.parent_path());
    if (!(std::ofstream(path) << content << std::endl)) checked(-1, "cannot write the sysfs tree");
  }
}

Sysfs::~Sysfs() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

}  // namespace perf_shim::nic
