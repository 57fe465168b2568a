#include "sysfs.hpp"

#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <map>
#include <sstream>

#include "protocol.hpp"

namespace perf_shim::nic {
namespace {

std::string in_groups(std::uint64_t guid) {
  std::ostringstream text;
  for (const unsigned shift : {48U, 32U, 16U, 0U}) {
    text << std::hex << std::setfill('0') << std::setw(4) << (guid >> shift & 0xffffU)
         << (shift > 0 ? ":" : "");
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

Sysfs::Sysfs(std::uint64_t node_guid) : root_(make_private_directory()) {
  const std::map<std::string, std::string> files{
      {"infiniband_verbs/abi_version", "6"},
      {"infiniband_verbs/uverbs0/ibdev", "mlx5_0"},
      {"infiniband_verbs/uverbs0/abi_version", "1"},
      {"infiniband_verbs/uverbs0/dev",
       std::to_string(device_major) + ':' + std::to_string(device_minor)},
      {"infiniband/mlx5_0/node_type", "1: CA"},
      {"infiniband/mlx5_0/node_guid", in_groups(node_guid)},
      {"infiniband/mlx5_0/board_id", "perf-shim-emulated"},
      {"infiniband/mlx5_0/device/modalias",
       "pci:v000015B3d00001017sv000015B3sd00000001bc02sc07i00"},
      {"infiniband/mlx5_0/ports/1/gids/0", "fe80:0000:0000:0000:" + in_groups(node_guid)},
      {"infiniband/mlx5_0/ports/1/pkeys/0", "0xffff"},
  };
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
