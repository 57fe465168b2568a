#pragma once

#include <cstdint>
#include <list>

#include "driver.hpp"
#include "engine.hpp"
#include "sysfs.hpp"

namespace perf_shim::nic {

// The emulated NIC as other processes meet it. It runs in one thread, on the host's clock.
class Server : Pinned {
 public:
  explicit Server(Variant variant);

  // For SYSFS_PATH.
  [[nodiscard]] const std::filesystem::path& root() const { return sysfs_.root(); }
  [[nodiscard]] const Counters& counters() const { return engine_.counters(); }

  void run_until_readable(int descriptor);

 private:
  struct Client {
    Descriptor socket;
    Context context;
  };

  bool run_device();
  bool answer(Client& client);

  // Random, so that jobs on two emulated NICs do not take each other for neighbours.
  const std::uint64_t node_guid_ = random_id();
  Sysfs sysfs_{node_guid_};
  Descriptor listener_;
  Engine engine_;
  Driver driver_{engine_, node_guid_};
  std::list<Client> clients_;
};

}  // namespace perf_shim::nic
