// usage: sender BYTES QPS DEPTH PAUSE_US
// An ordinary job for the tests and benchmarks of the board. It keeps WRITEs in flight, with a
// pause between polls, until SIGTERM or for five minutes. Then it checks that each has completed
// once and in order, and that the data has arrived.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <iostream>
#include <list>

#include "tool/rig/rig.hpp"

namespace {

volatile std::sig_atomic_t is_stopping = 0;

struct Stream {
  rig::Connection connection;
  std::uint64_t posted = 0;
  std::uint64_t completed = 0;
};

void post(Stream& stream, const rig::Buffer& source, const rig::Buffer& target) {
  rig::post_write(stream.connection.near.get(), stream.posted++,
                  source.sge(0, source.region->length), target);
}

void retire(std::list<Stream>& streams, const ibv_wc& wc) {
  for (Stream& stream : streams) {
    if (stream.connection.near->qp_num != wc.qp_num) continue;
    rig::require(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
    rig::require(wc.wr_id == stream.completed++, "a completion is out of order");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const auto number = [&](std::size_t index) {
    return static_cast<std::uint32_t>(std::stoul(arguments.at(index)));
  };
  const std::uint32_t bytes = number(0);
  const std::uint32_t depth = number(2);
  const std::uint32_t pause_us = number(3);
  std::signal(SIGTERM, [](int) { is_stopping = 1; });

  const rig::Host near(rig::Side::near);
  const rig::Host far(rig::Side::far);
  rig::Buffer source(near, bytes);
  const rig::Buffer target(far, bytes);
  source.fill(1);
  const auto cq = near.make_cq(static_cast<int>(number(1) * depth));
  const auto far_cq = far.make_cq(1);
  std::list<Stream> streams;
  while (streams.size() < number(1)) {
    streams.push_back({{near, cq.get(), far, far_cq.get(), {.depth = depth, .receives = 1}}});
  }

  const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(5);
  std::size_t outstanding = 0;
  do {
    for (Stream& stream : streams) {
      for (; stream.posted - stream.completed < depth; ++outstanding) post(stream, source, target);
    }
    usleep(pause_us);
    for (ibv_wc wc{}; ibv_poll_cq(cq.get(), 1, &wc) == 1; --outstanding) retire(streams, wc);
  } while (is_stopping == 0 && std::chrono::steady_clock::now() < end);
  for (const ibv_wc& wc : rig::collect(cq.get(), outstanding)) retire(streams, wc);
  rig::require(std::ranges::equal(source.part(0, bytes), target.part(0, bytes)),
               "the data differs");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "sender: " << error.what() << '\n';
  return 1;
}
