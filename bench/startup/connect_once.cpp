// Opens the device, connects a QP and exits.
#include <iostream>

#include "tool/rig/rig.hpp"

int main() try {
  const rig::Host host(rig::Side::near);
  const auto cq = host.make_cq(16);
  const rig::Connection connection(host, cq.get(), host, cq.get());
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
