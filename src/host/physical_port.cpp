#include <cstdio>
#include <filesystem>

#include "perf_shim/host/board.hpp"

namespace perf_shim {
namespace {

bool is_pci_address(const std::string& name) {
  int length = 0;
  std::sscanf(name.c_str(), "%*8[0-9a-f]:%*2[0-9a-f]:%*2[0-9a-f].%*1[0-7]%n", &length);
  return length > 0 && static_cast<std::size_t>(length) == name.size();
}

// Empty if the device is not on the PCI bus.
std::string physical_function_of(const std::filesystem::path& sysfs_directory) {
  std::error_code error;
  std::filesystem::path function = canonical(sysfs_directory / "device", error);
  // A sub-function is a child of its PCI function, and a virtual function points to its parent.
  if (!is_pci_address(function.filename())) function = function.parent_path();
  if (!is_pci_address(function.filename())) return {};
  const std::string parent = read_symlink(function / "physfn", error).filename();
  return is_pci_address(parent) ? parent : function.filename().string();
}

}  // namespace

std::string physical_port_key(const std::string& sysfs_directory, std::uint64_t node_guid,
                              unsigned port_number) {
  const std::string address = physical_function_of(sysfs_directory);
  return (address.empty() ? id_text(node_guid) : address) + '-' + std::to_string(port_number);
}

}  // namespace perf_shim
