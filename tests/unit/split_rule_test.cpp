#include "perf_shim/queue/split_rule.hpp"

#include <endian.h>

#include "../support/catch.hpp"

namespace {

using namespace perf_shim;

// One of a connection's QPs, as NCCL posts to it.
struct NcclQp {
  bool send(std::uint32_t immediate, std::uint64_t length, std::uint64_t wr_id) {
    const ibv_send_wr wr{
        .wr_id = wr_id, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = immediate};
    return rule.admits(wr, length, requests++, counters);
  }

  SplitRule rule{SplitImmediate::automatic, Client::nccl, false};
  std::uint64_t requests = 0;
  Counters counters;
};

bool admits(SplitImmediate setting, Client client, ibv_wr_opcode opcode, Counters& counters,
            bool is_out_of_order = false) {
  return SplitRule(setting, client, is_out_of_order).admits({.opcode = opcode}, 1_MiB, 0, counters);
}

}  // namespace

TEST_CASE("NCCL's messages are split from the first, if the immediate is their size") {
  const std::uint32_t size = GENERATE(16384U, 131072U, 524288U, 1000000U);
  const std::uint32_t parts = GENERATE(1U, 4U);
  const bool is_big_endian = GENERATE(true, false);
  NcclQp qp;
  for (std::uint64_t message = 0; message < 600; ++message) {
    REQUIRE(qp.send(is_big_endian ? htobe32(size) : size, size / parts, message % 256));
  }
}

TEST_CASE("no message is split if NCCL's immediate is an ID, whenever the large ones begin") {
  const std::uint32_t qps = GENERATE(1U, 3U, 128U);
  const std::uint32_t length = GENERATE(1024U, 65536U, 524288U);
  const std::uint32_t small_messages = GENERATE(0U, 1U, 1024U, 2048U, 65536U, 524288U);
  NcclQp qp{.requests = small_messages};
  for (std::uint32_t sent = small_messages; sent < small_messages + 300; ++sent) {
    const std::uint32_t id = sent * qps + qps - 1;
    REQUIRE_FALSE(qp.send(htobe32(id), length, id % 256));
  }
}

TEST_CASE("one immediate that is no size ends the splitting on its QP") {
  NcclQp qp;
  CHECK(qp.send(htobe32(65536), 65536, 0));
  CHECK_FALSE(qp.send(0, 65536, 1));
  CHECK_FALSE(qp.send(htobe32(65536), 65536, 2));
}

TEST_CASE("auto splits only for a known client, and yes and no for all or none") {
  const Client client = GENERATE(Client::unknown, Client::gloo, Client::nccl_by_id,
                                 Client::nccl_plugin, Client::uccl, Client::libfabric);
  Counters counters;
  constexpr auto opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  CHECK(admits(SplitImmediate::automatic, client, opcode, counters) == (client == Client::gloo));
  CHECK_FALSE(admits(SplitImmediate::no, client, opcode, counters));
  CHECK(counters.misreported_requests == 0);
  CHECK(admits(SplitImmediate::yes, client, opcode, counters));
  const bool reads_length =
      client == Client::nccl_by_id || client == Client::uccl || client == Client::libfabric;
  CHECK(counters.misreported_requests == (reads_length ? 1 : 0));
}

TEST_CASE("a QP that places data out of order has its WRITEs and READs split, but no immediate") {
  Counters counters;
  for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE_WITH_IMM}) {
    CHECK(admits(SplitImmediate::yes, Client::gloo, opcode, counters, true) ==
          (opcode != IBV_WR_RDMA_WRITE_WITH_IMM));
  }
  CHECK(counters.unsplit_bytes[static_cast<std::size_t>(Unsplit::out_of_order)] == 1_MiB);
}
