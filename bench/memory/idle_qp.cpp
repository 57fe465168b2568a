// usage: idle-qp DEPTH
// Prints the heap bytes that a connected QP takes once it has been busy and has fallen idle.
#include <malloc.h>

#include <chrono>
#include <iostream>
#include <thread>

#include "rig/rig.hpp"

namespace {

std::size_t heap_bytes() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  constexpr std::size_t count = 50;
  constexpr int requests = 256;
  const rig::QpOptions options{
      .depth = static_cast<std::uint32_t>(std::stoul(argv[1])), .sges = 1, .receives = 1};
  const rig::Host host(rig::Side::near);
  const rig::Buffer buffer(host, 4096);
  const auto cq = host.make_cq(1);
  std::vector<rig::Connection> connections;
  connections.reserve(2 * count);
  const auto add_and_use = [&] {
    for (std::size_t made = 0; made < count; ++made) {
      const auto& connection = connections.emplace_back(host, cq.get(), host, cq.get(), options);
      for (ibv_qp* qp : {connection.near.get(), connection.far.get()}) {
        ibv_sge sge = buffer.sge(0, 4096);
        ibv_send_wr wr{
            .sg_list = &sge, .num_sge = 1, .wr = {.rdma = {buffer.address(), buffer.region->rkey}}};
        ibv_send_wr* bad_wr = nullptr;
        for (int left = requests; left > 0; --left) {
          wr.send_flags = left == 1 ? IBV_SEND_SIGNALED : 0;
          rig::require(ibv_post_send(qp, &wr, &bad_wr) == 0, "cannot post");
        }
        rig::collect(cq.get(), 1);
      }
    }
    std::this_thread::sleep_for(std::chrono::seconds(1));
    return heap_bytes();
  };
  const std::size_t warm_bytes = add_and_use();
  std::cout << (add_and_use() - warm_bytes) / (2 * count) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
