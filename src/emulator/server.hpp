#pragma once

#include <poll.h>

#include <cstdint>
#include <functional>
#include <list>

#include "driver.hpp"
#include "engine.hpp"
#include "protocol.hpp"
#include "sysfs.hpp"

namespace perf_shim::nic {

// The emulated NIC as other processes meet it: a sysfs tree and a socket that takes commands.
class Server : Pinned {
 public:
  explicit Server(Engine& engine, LinkLayer link_layer = LinkLayer::infiniband,
                  Features features = {}, Wire wire = {});

  // For SYSFS_PATH.
  [[nodiscard]] const std::filesystem::path& root() const { return sysfs_.root(); }

  // A thread has joined a simulation.
  std::function<void(Descriptor socket, pid_t process)> on_thread;

  // Waits for commands and answers them. Returns true if instead `descriptor` is readable.
  bool serve_commands(int descriptor, std::int64_t timeout_ns);

  // Runs the engine, untimed, on the host's clock.
  void run_until_readable(int descriptor);

  template <class Action>
  void for_each_context(pid_t process, Action action) {
    for (Client& client : clients_) {
      if (client.context.process == process) action(client.context);
    }
  }

 private:
  struct Client {
    Descriptor socket;
    Context context;
  };

  void accept_client();
  bool run_device();
  bool answer(Client& client);

  const Port port_;
  Sysfs sysfs_{port_};
  Descriptor listener_;
  Engine& engine_;
  Driver driver_;
  std::list<Client> clients_;
  std::vector<pollfd> sources_;
  std::int64_t last_busy_ns_ = 0;
};

}  // namespace perf_shim::nic
