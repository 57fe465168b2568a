#include "perf_shim/queue/admission.hpp"

#include <random>

#include "support/catch.hpp"

using namespace perf_shim;

namespace {

struct PassingQp {
  static constexpr std::uint32_t depth = 64;

  PassingQp() {
    admission.limits = &limits;
    for (Flow& flow : admission.flows.values) flow.allowance = &allowance;
    limit_to(1_MiB);
  }

  void limit_to(std::uint64_t bytes) {
    for (auto& limit : limits.directions.values) {
      limit.least_bytes = 0;
      limit.most_bytes = bytes;
    }
    admission.forget_precedents();
  }

  // As the hook does it, or else with no shortcut.
  bool post(ibv_wr_opcode opcode, std::uint32_t length, std::size_t count, bool takes_shortcuts) {
    ibv_sge sge{.length = length};
    std::vector chain(count, ibv_send_wr{.sg_list = &sge, .num_sge = 1, .opcode = opcode});
    for (std::size_t index = 1; index < count; ++index) chain[index - 1].next = &chain[index];
    chain.back().send_flags = IBV_SEND_SIGNALED;
    if (!takes_shortcuts) admission.forget_precedents();
    const bool is_quick = count == 1 && admission.admit_short(chain[0], meter);
    quick_posts += static_cast<int>(is_quick);
    return is_quick || admission.admit(chain.data());
  }

  PassingLimits limits;
  Allowance allowance{1_MiB};
  Meter meter;
  Stopwatch stopwatch{false};
  Admission admission{{.max_send_wr = depth, .max_send_sge = 1},
                      false,
                      {SplitImmediate::automatic, Client::unknown, false},
                      meter,
                      stopwatch};
  int quick_posts = 0;
};

void require_same_readings(Meter& first, Meter& second) {
  std::array<PerDirection<Traffic>, 2> traffic;
  std::array<Counters, 2> counters;
  first.harvest(traffic[0], counters[0]);
  second.harvest(traffic[1], counters[1]);
  REQUIRE(counters[0].requests == counters[1].requests);
  REQUIRE(counters[0].large_bytes == counters[1].large_bytes);
  for (const Direction direction : directions) {
    REQUIRE(traffic[0][direction].large_requests == traffic[1][direction].large_requests);
    REQUIRE(traffic[0][direction].large_bytes == traffic[1][direction].large_bytes);
    REQUIRE(traffic[0][direction].small_requests == traffic[1][direction].small_requests);
  }
}

}  // namespace

TEST_CASE("a precedent lets no request pass that the limits would stop, and hides none") {
  std::mt19937 random(GENERATE(1U, 2U, 3U));
  PassingQp quick;
  PassingQp careful;
  for (int step = 1; step <= 20'000; ++step) {
    const ibv_wr_opcode opcode = random() % 4 == 0 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
    const auto length = static_cast<std::uint32_t>(random() % (random() % 2 == 0 ? 2_KiB : 20_KiB));
    const std::size_t count = random() % 3 == 0 ? 3 : 1;
    REQUIRE(quick.post(opcode, length, count, true) == careful.post(opcode, length, count, false));
    const bool completes = random() % 8 != 0;
    const std::uint64_t limit_bytes = random() % 400_KiB;
    for (PassingQp* qp : {&quick, &careful}) {
      if (completes) qp->admission.slots.free_to_next_mark();
      if (step % 500 == 0) qp->limit_to(limit_bytes);
    }
    if (step % 500 == 0) require_same_readings(quick.meter, careful.meter);
  }
  CHECK(quick.quick_posts > 1000);
}

TEST_CASE("a burst of short requests shows its peak after each reading of the meter") {
  PassingQp qp;
  for (int reading = 0; reading < 2; ++reading) {
    for (int burst = 0; burst < 3; ++burst) {
      for (int index = 0; index < 10; ++index) REQUIRE(qp.post(IBV_WR_RDMA_WRITE, 4_KiB, 1, true));
      for (int index = 0; index < 10; ++index) qp.admission.slots.free_to_next_mark();
    }
    PerDirection<Traffic> traffic;
    Counters counters;
    qp.meter.harvest(traffic, counters);
    qp.admission.forget_precedents();
    CHECK(traffic[Direction::outbound].peak_large_bytes == 40_KiB);
    CHECK(std::exchange(qp.quick_posts, 0) == 20);
  }
}
