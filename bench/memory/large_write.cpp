// Sends one 1 GiB WRITE on a QP of depth 1, checks it, and prints the peak resident KiB.
#include <sys/resource.h>

#include <algorithm>
#include <iostream>

#include "tool/rig/rig.hpp"

int main() try {
  constexpr std::size_t length = 1U << 30U;
  const rig::Host near(rig::Side::near);
  const rig::Host far(rig::Side::far);
  rig::Buffer source(near, length);
  const rig::Buffer target(far, length);
  source.fill(1);
  const auto near_cq = near.make_cq(1);
  const auto far_cq = far.make_cq(1);
  const rig::Connection connection(near, near_cq.get(), far, far_cq.get(), {.depth = 1});

  rig::post_write(connection.near.get(), 0, source.sge(0, length), target);
  rig::require(rig::collect(near_cq.get(), 1)[0].status == IBV_WC_SUCCESS, "the WRITE failed");
  rig::require(std::ranges::equal(source.part(0, length), target.part(0, length)), "wrong data");

  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << usage.ru_maxrss << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
