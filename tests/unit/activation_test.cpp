#include "perf_shim/schedule/activation.hpp"

#include <string>
#include <vector>

#include "support/catch.hpp"

using namespace perf_shim;

namespace {

struct Rotation {
  struct Flow {
    char name;
    Activation<Flow>::Handle place;
  };

  Rotation() {
    for (Flow& flow : flows) {
      flow.place = activation.add(flow);
      activation.set_has_work(flow.place, true);
    }
  }

  // Each flow posts one byte at a time, and a turn is two.
  std::string order(int pieces, std::uint32_t running_limit) {
    std::string names;
    for (; pieces > 0; --pieces) {
      const Flow& flow = *activation.next(running_limit).flow;
      REQUIRE(activation.running() <= running_limit);
      activation.served(flow.place, 1, 2);
      names += flow.name;
    }
    return names;
  }

  std::vector<Flow> flows{{'a'}, {'b'}, {'c'}};
  Activation<Flow> activation;
};

}  // namespace

TEST_CASE_METHOD(Rotation, "flows take whole turns in order") { CHECK(order(8, 1) == "aabbccaa"); }

TEST_CASE_METHOD(Rotation, "no flow gains from a higher limit") {
  const std::string names = order(600, 2);
  for (const Flow& flow : flows)
    CHECK(std::ranges::count(names, flow.name) == Approx(200).margin(2));
}

TEST_CASE_METHOD(Rotation, "a flow that runs out of work goes to the back of the line") {
  REQUIRE(order(1, 1) == "a");
  activation.set_has_work(flows[0].place, false);
  activation.set_has_work(flows[0].place, true);
  CHECK(order(6, 1) == "bbccaa");
}

TEST_CASE_METHOD(Rotation, "the last flow is never paused") {
  activation.remove(flows[0].place);
  activation.set_has_work(flows[1].place, false);
  CHECK_FALSE(activation.served(activation.next(1).flow->place, 100, 2));
  CHECK(order(3, 1) == "ccc");
}
