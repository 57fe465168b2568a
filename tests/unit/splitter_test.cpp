#include <array>
#include <random>

#include "perf_shim/queue/request.hpp"
#include "support/catch.hpp"

using namespace perf_shim;

namespace {

// The key and address of every byte, in order.
void list_bytes(const ibv_send_wr& wr,
                std::vector<std::pair<std::uint32_t, std::uint64_t>>& bytes) {
  for (const ibv_sge& sge : sges_of(wr)) {
    for (std::uint32_t offset = 0; offset < sge.length; ++offset)
      bytes.emplace_back(sge.lkey, sge.addr + offset);
  }
}

}  // namespace

TEST_CASE("pieces carry each byte once and in order, and the flags go to the right ones") {
  std::mt19937 random(GENERATE(range(0U, 200U)));
  std::vector<ibv_sge> sges(1 + random() % 6);
  for (ibv_sge& sge : sges) {
    sge = {random(), static_cast<std::uint32_t>(random() % 3 == 0 ? 0 : random() % 3000),
           static_cast<std::uint32_t>(random())};
  }
  const ibv_send_wr wr{.sg_list = sges.data(),
                       .num_sge = static_cast<int>(sges.size()),
                       .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                       .send_flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED,
                       .wr = {.rdma = {random(), 5}}};
  Request request;
  request.assign(wr);
  request.may_split = true;

  std::vector<std::pair<std::uint32_t, std::uint64_t>> expected;
  std::vector<std::pair<std::uint32_t, std::uint64_t>> carried;
  list_bytes(wr, expected);
  do {
    const std::uint64_t limit = 256 + random() % 2000;
    const bool is_first = carried.empty();
    std::array<ibv_sge, 6> piece_sges{};
    ibv_send_wr piece{};
    const std::uint64_t length = request.cut(limit, piece, piece_sges.data());
    const bool is_last = request.remaining_bytes() == 0;
    REQUIRE(length < limit + (is_last ? cut_alignment_bytes : 1));
    REQUIRE(length == length_of(piece));
    REQUIRE(piece.num_sge <= wr.num_sge);
    REQUIRE(piece.wr.rdma.remote_addr == wr.wr.rdma.remote_addr + carried.size());
    REQUIRE((is_first || piece.wr.rdma.remote_addr % 128 == 0));
    REQUIRE(piece.send_flags ==
            ((is_first ? unsigned{IBV_SEND_FENCE} : 0U) |
             (is_last ? unsigned{IBV_SEND_SIGNALED | IBV_SEND_SOLICITED} : 0U)));
    REQUIRE(piece.opcode == (is_last ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE));
    list_bytes(piece, carried);
  } while (request.remaining_bytes() > 0);
  CHECK(carried == expected);
}

TEST_CASE("a request that may not be split stays whole, and inline data is copied") {
  std::vector<char> data(900, 'x');
  ibv_sge sge{reinterpret_cast<std::uintptr_t>(data.data()), 900, 1};
  const auto [opcode, flags] = GENERATE(table<ibv_wr_opcode, unsigned>(
      {{IBV_WR_SEND, 0}, {IBV_WR_RDMA_WRITE_WITH_IMM, 0}, {IBV_WR_RDMA_WRITE, IBV_SEND_INLINE}}));
  Request request;
  request.assign({.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags});
  ibv_send_wr piece{};
  CHECK(request.cut(256, piece, nullptr) == 900);
  CHECK(length_of(piece) == 900);
  CHECK((piece.sg_list->addr == sge.addr) == (flags == 0));
}
