#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "catch.hpp"
#include "tool/rig/rig.hpp"

// Two hosts with a CQ and a buffer each.
struct Fixture {
  static constexpr std::size_t large_bytes = 256 * 1024UL;  // never sent whole by a cold shim

  Fixture() { source.fill(1); }

  [[nodiscard]] rig::Connection connect(const rig::QpOptions& options = {},
                                        ibv_cq* own_cq = nullptr) const {
    return {near, own_cq != nullptr ? own_cq : cq.get(), far, far_cq.get(), options};
  }

  // Between the starts of the two buffers. `sge` must outlive the request.
  [[nodiscard]] ibv_send_wr request(ibv_wr_opcode opcode, std::uint64_t wr_id, ibv_sge& sge,
                                    unsigned flags = IBV_SEND_SIGNALED) const {
    return {.wr_id = wr_id,
            .sg_list = &sge,
            .num_sge = 1,
            .opcode = opcode,
            .send_flags = flags,
            .wr = {.rdma = {target.address(), target.region->rkey}}};
  }

  static int post(const rig::Connection& connection, ibv_send_wr wr) {
    ibv_send_wr* bad_wr = nullptr;
    return ibv_post_send(connection.near.get(), &wr, &bad_wr);
  }

  [[nodiscard]] int post(const rig::Connection& connection, ibv_wr_opcode opcode,
                         std::uint64_t wr_id, std::size_t length,
                         unsigned flags = IBV_SEND_SIGNALED) const {
    ibv_sge sge = source.sge(0, length);
    return post(connection, request(opcode, wr_id, sge, flags));
  }

  void write(const rig::Connection& connection, std::uint64_t wr_id, std::size_t length,
             unsigned flags = IBV_SEND_SIGNALED) const {
    rig::require(post(connection, IBV_WR_RDMA_WRITE, wr_id, length, flags) == 0, "cannot post");
  }

  // It stays at the head of its queue until release_send().
  void post_stuck_send(const rig::Connection& connection, std::uint64_t wr_id) const {
    rig::require(post(connection, IBV_WR_SEND, wr_id, 32 * 1024UL) == 0, "cannot post");
  }

  void release_send(const rig::Connection& connection) const {
    rig::post_receive(connection.far.get(), 0, target.sge(large_bytes, large_bytes));
  }

  [[nodiscard]] bool has_arrived(std::size_t length) const {
    return std::ranges::equal(source.part(0, length), target.part(0, length));
  }

  // Calls no verb.
  [[nodiscard]] bool arrives(std::size_t length) const {
    for (int tries = 0; tries < 30'000 && !has_arrived(length); ++tries) pause(1);
    return has_arrived(length);
  }

  static void pause(int milliseconds) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  }

  static bool stays_empty(ibv_cq* queue) {
    pause(20);
    ibv_wc wc{};
    return ibv_poll_cq(queue, 1, &wc) == 0;
  }

  static ibv_wc next(ibv_cq* queue) { return rig::collect(queue, 1)[0]; }

  static bool succeeds(ibv_cq* queue, std::uint64_t wr_id) {
    const ibv_wc wc = next(queue);
    return wc.status == IBV_WC_SUCCESS && wc.wr_id == wr_id;
  }

  rig::Host near{rig::Side::near};
  rig::Host far{rig::Side::far};
  rig::Buffer source{near, 2 * large_bytes};
  rig::Buffer target{far, 2 * large_bytes};
  rig::Owned<ibv_cq> cq = near.make_cq(256);
  rig::Owned<ibv_cq> far_cq = far.make_cq(256);
};
