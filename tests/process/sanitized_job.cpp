// A job that is built with ASan. With "write" it uses a device, and with "overflow" it has a bug.
#include <algorithm>
#include <iostream>

#include "tool/rig/rig.hpp"

namespace {

bool write_arrives() {
  constexpr std::size_t length_bytes = 256 * 1024UL;
  const rig::Host host(rig::Side::near);
  rig::Buffer source(host, length_bytes);
  const rig::Buffer target(host, length_bytes);
  source.fill(1);
  const auto cq = host.make_cq(4);
  const rig::Connection connection(host, cq.get(), host, cq.get());
  rig::post_write(connection.near.get(), 0, source.sge(0, length_bytes), target);
  return rig::collect(cq.get(), 1)[0].status == IBV_WC_SUCCESS &&
         std::ranges::equal(source.part(0, length_bytes), target.part(0, length_bytes));
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string task = count > 1 ? arguments[1] : "";
  if (task == "overflow") std::cout << *std::vector<char>(task.size()).end();
  return task == "write" && !write_arrives() ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
