// usage: mooncake-pattern [EXTENSION...]
// Mooncake's transfer engine. Two workers post chains of signalled 64 KiB slices on two QPs each,
// and poll one CQ. The classic engine is a Python extension that links libibverbs; with no
// EXTENSION this is the TENT engine, which uses dlopen and dlsym.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <thread>

#include "endpoint.hpp"

namespace client {
namespace {

constexpr std::size_t slice_bytes = 64 << 10;
constexpr std::size_t slices_per_qp = 48;
constexpr std::size_t qp_bytes = slices_per_qp * slice_bytes;
constexpr std::size_t qp_count = 4;
constexpr ibv_qp_cap caps{256, 256, 4, 4, 64};

// Its address is the wr_id, which is followed for failed completions too.
struct Slice {
  std::uint32_t qp_number;
  bool may_be_flushed;
  std::atomic<int> completions;
};

struct Worker {
  // Moves all that belongs to the two QPs. With `fails`, they are broken while it is under way.
  void transfer(ibv_wr_opcode opcode, bool fails) const {
    std::array<Slice, 2 * slices_per_qp> slices{};
    for (const std::size_t qp_offset : {0U, 1U}) {
      ibv_qp* qp = local.qps[first_qp + qp_offset];
      std::array<ibv_sge, slices_per_qp> lists{};
      std::array<ibv_send_wr, slices_per_qp> chain{};
      for (std::size_t index = 0; index < slices_per_qp; ++index) {
        const std::size_t offset = (first_qp + qp_offset) * qp_bytes + index * slice_bytes;
        Slice& slice = slices[qp_offset * slices_per_qp + index];
        slice.qp_number = qp->qp_num;
        slice.may_be_flushed = fails;
        lists[index] = local.sge(offset, slice_bytes);
        chain[index] = remote.as_target(opcode, offset, {&lists[index], 1});
        chain[index].wr_id = reinterpret_cast<std::uintptr_t>(&slice);
        chain[index].send_flags = IBV_SEND_SIGNALED;
      }
      post(qp, chain);
      if (fails) local.move_to(qp, IBV_QPS_ERR);
    }
    for (const Slice& slice : slices) {
      while (slice.completions == 0) poll_shared_cq();
    }
  }

  void poll_shared_cq() const {
    for (const ibv_wc& completion : poll(local.cqs[0], 64)) {
      Slice& slice = *reinterpret_cast<Slice*>(completion.wr_id);
      expect(completion.status == IBV_WC_SUCCESS ||
                 (completion.status == IBV_WC_WR_FLUSH_ERR && slice.may_be_flushed),
             "a slice succeeds unless its QP was broken");
      expect(completion.qp_num == slice.qp_number && slice.completions++ == 0,
             "a slice completes once");
    }
    relax();
  }

  void connect() const {
    for (const std::size_t index : {first_qp, first_qp + 1}) {
      local.move_to(local.qps[index], IBV_QPS_RESET);
      remote.move_to(remote.qps[index], IBV_QPS_RESET);
      local.connect(local.qps[index], remote.qps[index], 16);
      remote.connect(remote.qps[index], local.qps[index], 16);
    }
  }

  void run() const {
    const auto near = local.part(first_qp * qp_bytes, 2 * qp_bytes);
    const auto far = remote.part(first_qp * qp_bytes, 2 * qp_bytes);
    for (const std::uint64_t seed : {first_qp, first_qp + 10}) {
      connect();
      fill(near, seed);
      transfer(IBV_WR_RDMA_WRITE, false);
      expect(is_filled(far, seed), "the WRITEs have arrived");
      fill(far, seed + 1);
      transfer(IBV_WR_RDMA_READ, false);
      expect(is_filled(near, seed + 1), "the READs have arrived");
      transfer(IBV_WR_RDMA_WRITE, true);
    }
  }

  Node& local;
  Node& remote;
  std::size_t first_qp;
};

void run(const Verbs& verbs) {
  Node local(verbs, qp_count * qp_bytes);
  Node remote(verbs, qp_count * qp_bytes);
  for (Node* node : {&local, &remote}) {
    ibv_cq* cq = node->make_cq(4096);
    for (std::size_t index = 0; index < qp_count; ++index) node->make_qp(cq, caps);
  }
  const std::jthread other([&] { Worker{local, remote, 2}.run(); });
  Worker{local, remote, 0}.run();
}

void load_and_run(const char* file) {
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("the library is loaded");
  expect(dlsym(RTLD_DEFAULT, "ibv_reg_mr_iova2") == nullptr,
         "the probe for relaxed ordering does not see a local library");
  Verbs verbs{};
  if (const auto link = reinterpret_cast<decltype(&link_verbs)>(dlsym(library, "link_verbs"))) {
    link(verbs);
  } else {
    verbs = look_up_verbs(library, dlsym);
  }
  run(verbs);
  expect(dlclose(library) == 0, "the library is closed");
}

}  // namespace
}  // namespace client

int main(int count, char** arguments) {
  if (count == 1) client::load_and_run("libibverbs.so.1");
  for (int index = 1; index < count; ++index) client::load_and_run(arguments[index]);
}
