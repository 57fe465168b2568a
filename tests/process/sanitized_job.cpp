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
  ibv_sge sge = source.sge(0, length_bytes);
  ibv_send_wr wr{.sg_list = &sge,
                 .num_sge = 1,
                 .opcode = IBV_WR_RDMA_WRITE,
                 .send_flags = IBV_SEND_SIGNALED,
                 .wr = {.rdma = {target.address(), target.region->rkey}}};
  ibv_send_wr* bad_wr = nullptr;
  return ibv_post_send(connection.near.get(), &wr, &bad_wr) == 0 &&
         rig::collect(cq.get(), 1)[0].status == IBV_WC_SUCCESS &&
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
