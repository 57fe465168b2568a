#pragma once

#include <cstdint>
#include <string>

namespace perf_shim {

// Names a physical port alike in every process and container, whatever its device is called there:
// by the PCI address of the physical function, or else by the node's GUID. `sysfs_directory` is the
// device's, as in ibv_device::ibdev_path.
std::string physical_port_key(const std::string& sysfs_directory, std::uint64_t node_guid,
                              unsigned port_number);

}  // namespace perf_shim
