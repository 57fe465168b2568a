// Ends its only thread with a device still open. The process must end with it.
#include <pthread.h>

#include "tool/rig/rig.hpp"

int main() {
  const auto& host = *new rig::Host(rig::Side::near);
  ibv_cq* cq = host.make_cq(16).release();
  [[maybe_unused]] static const auto* connection = new rig::Connection(host, cq, host, cq);
  pthread_exit(nullptr);
}
