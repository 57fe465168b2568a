#include <cstdlib>
#include <list>
#include <sstream>

#include "support/fixture.hpp"

// For tests/scripts/classes, which gives it a SHAPE: QPs, bytes, and requests for each signal.
TEST_CASE_METHOD(Fixture, "a client has one message on the wire at a time", "[.one-at-a-time]") {
  const char* shape = std::getenv("SHAPE");
  REQUIRE(shape != nullptr);
  std::size_t qps = 0;
  std::size_t bytes = 0;
  std::uint64_t signal_every = 0;
  REQUIRE(std::istringstream(shape) >> qps >> bytes >> signal_every);

  std::list<rig::Connection> connections;
  while (connections.size() < qps) connections.push_back(connect({.depth = 128}));
  for (std::uint64_t wr_id = 1; wr_id <= 320; ++wr_id) {
    const bool is_signalled = wr_id % signal_every == 0;
    ++source.bytes[bytes - 1];
    write(connections.front(), wr_id, bytes, is_signalled ? unsigned{IBV_SEND_SIGNALED} : 0);
    REQUIRE(arrives(bytes));
    if (is_signalled) REQUIRE(succeeds(cq.get(), wr_id));
    connections.splice(connections.end(), connections, connections.begin());
    pause(1);
  }
}
