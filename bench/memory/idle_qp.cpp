// Prints the heap bytes that a QP of depth 256 takes once it has been full and has fallen idle:
// first those that the shim has allocated, then all the rest.
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>

#include <atomic>
#include <chrono>
#include <iostream>
#include <thread>

#include "tool/rig/rig.hpp"

namespace {

std::atomic<long> shim_bytes{0};

long size_if_from_shim(void* block, void* caller) {
  dl_find_object found{};
  const bool is_shim = _dl_find_object(caller, &found) == 0 &&
                       std::string_view(found.dlfo_link_map->l_name).ends_with("libperf_shim.so");
  return is_shim ? static_cast<long>(malloc_usable_size(block)) : 0;
}

std::pair<long, long> heap_bytes() {
  const auto heap = mallinfo2();
  return {shim_bytes, static_cast<long>(heap.uordblks + heap.hblkhd) - shim_bytes};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the C library's names
extern "C" void* __libc_malloc(std::size_t bytes);
extern "C" void __libc_free(void* block);
// NOLINTEND(readability-identifier-naming)

extern "C" void* malloc(std::size_t bytes) noexcept {
  void* block = __libc_malloc(bytes);
  shim_bytes += size_if_from_shim(block, __builtin_return_address(0));
  return block;
}

extern "C" void free(void* block) noexcept {
  shim_bytes -= size_if_from_shim(block, __builtin_return_address(0));
  __libc_free(block);
}

int main() try {
  constexpr long count = 50;
  constexpr int requests = 256;
  const rig::QpOptions options{.depth = requests, .sges = 1, .receives = 1};
  const rig::Host host(rig::Side::near);
  const rig::Buffer buffer(host, 4096);
  const auto cq = host.make_cq(1);
  std::vector<rig::Connection> connections;
  connections.reserve(2 * count);
  const auto add_and_use = [&] {
    for (long made = 0; made < count; ++made) {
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
  const auto warm = add_and_use();
  const auto [own_bytes, other_bytes] = add_and_use();
  std::cout << (own_bytes - warm.first) / (2 * count) << ' '
            << (other_bytes - warm.second) / (2 * count) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
