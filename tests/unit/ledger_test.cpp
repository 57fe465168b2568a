#include "perf_shim/queue/ledger.hpp"

#include "support/catch.hpp"

using namespace perf_shim;

namespace {

// A request of three pieces with a WAIT after the first, then an unsignalled request.
struct SplitRequest {
  SplitRequest() {
    REQUIRE(ledger.reserve(5));
    const Ledger::Entry piece{.wr_id = 7, .charged_bytes = 10, .split_bytes = 30, .extra_slots = 1};
    tokens = {ledger.record(piece), ledger.record({.extra_slots = 1, .is_control = true}),
              ledger.record(piece),
              ledger.record({.wr_id = 7,
                             .charged_bytes = 10,
                             .split_bytes = 30,
                             .ended_position = 1,
                             .ends_request = true,
                             .is_visible = true}),
              ledger.record({.wr_id = 8, .ended_position = 2, .ends_request = true})};
  }

  bool is_visible(std::size_t index, ibv_wc_status status) {
    wc = {.wr_id = tokens.at(index), .status = status, .byte_len = 10};
    REQUIRE(ledger.owns(wc));
    retired = ledger.retire(wc);
    return retired.is_visible;
  }

  Ledger ledger;
  std::vector<std::uint64_t> tokens;
  ibv_wc wc{};
  Ledger::Retirement retired;
};

}  // namespace

TEST_CASE_METHOD(SplitRequest, "a split request completes once, as a whole") {
  CHECK_FALSE(is_visible(2, IBV_WC_SUCCESS));
  CHECK(retired.ended_position == 0);
  CHECK(retired.extra_slots == 3);
  CHECK(is_visible(3, IBV_WC_SUCCESS));
  CHECK(wc.wr_id == 7);
  CHECK(wc.byte_len == 30);
  CHECK(retired.ended_position == 1);
  CHECK(ledger.account(Direction::outbound).completed == 30);
}

TEST_CASE_METHOD(SplitRequest, "a split request fails once, and what follows is flushed") {
  CHECK(is_visible(0, IBV_WC_REM_ACCESS_ERR));
  CHECK(wc.wr_id == 7);
  for (const std::size_t index : {1U, 2U, 3U}) CHECK_FALSE(is_visible(index, IBV_WC_WR_FLUSH_ERR));
  CHECK(is_visible(4, IBV_WC_WR_FLUSH_ERR));
  CHECK(wc.wr_id == 8);
  CHECK(retired.ended_position == 2);
}

TEST_CASE_METHOD(SplitRequest, "a flush that begins at a WAIT is reported by the next piece") {
  CHECK_FALSE(is_visible(1, IBV_WC_WR_FLUSH_ERR));
  CHECK(is_visible(2, IBV_WC_WR_FLUSH_ERR));
  CHECK_FALSE(is_visible(3, IBV_WC_WR_FLUSH_ERR));
}

TEST_CASE_METHOD(SplitRequest, "receives are never taken for ours, and raw WQEs always are") {
  CHECK_FALSE(ledger.owns({.wr_id = tokens[0], .opcode = IBV_WC_RECV}));
  CHECK_FALSE(ledger.owns({.wr_id = 0, .status = IBV_WC_WR_FLUSH_ERR}));
  CHECK(ledger.owns({.wr_id = tokens[1], .opcode = IBV_WC_DRIVER2}));
  CHECK(ledger.owns({.wr_id = ledger.gap_token(), .status = IBV_WC_WR_FLUSH_ERR}));
  CHECK(ledger.retire_all().extra_slots == 3);
  CHECK_FALSE(is_visible(3, IBV_WC_SUCCESS));
}
