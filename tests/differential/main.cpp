// usage: differential [--brisk | --heavy] FIRST_SEED COUNT [BOARD_DIRECTORY]
// Prints a transcript that must be the same with and without the shim. Given a board, it also
// plays a neighbour that keeps changing, so that the shim changes regime with work in flight.
#include <atomic>
#include <future>
#include <iostream>
#include <optional>
#include <thread>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/host/board.hpp"
#include "stream.hpp"
#include "trial.hpp"

namespace {

using namespace perf_shim;

void play_neighbour(const std::stop_token& stop, const std::string& directory, std::uint64_t guid) {
  Board board(directory);
  const std::string port = id_text(guid) + "-1";
  for (Dice dice(1); !stop.stop_requested(); sleep_for(1_ms + dice.below(8_ms))) {
    Record record{.written_ns = wall_clock_ns()};
    record.presence.tenant_class = static_cast<TenantClass>(dice.pick({0, 1, 3}));
    record.presence.weight = dice.pick({1, 30});
    for (Load& load : record.presence.load.values) {
      load.bulk = record.presence.tenant_class == TenantClass::bulk;
    }
    board.publish(port, record, true);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  Pace pace = Pace::thorough;
  if (std::erase(arguments, "--brisk") > 0) pace = Pace::brisk;
  if (std::erase(arguments, "--heavy") > 0) pace = Pace::heavy;
  const std::uint64_t first_seed = std::stoull(arguments.at(0));
  const std::uint64_t count = std::stoull(arguments.at(1));
  const rig::Host near(rig::Side::near);
  const rig::Host far(rig::Side::far);
  std::optional<std::jthread> neighbour;
  if (arguments.size() > 2) {
    neighbour.emplace(play_neighbour, arguments[2],
                      be64toh(ibv_get_device_guid(near.context->device)));
  }
  // Two at a time, so that they compete for the port.
  std::atomic<std::uint64_t> requests = 0;
  const auto transcript_of = [&](std::uint64_t seed) {
    std::ostringstream transcript;
    try {
      if (seed < first_seed + count) requests += run_trial(near, far, seed, pace, transcript);
    } catch (const std::exception& error) {
      throw std::runtime_error("seed " + std::to_string(seed) + ": " + error.what() + ", after\n" +
                               transcript.str());
    }
    return transcript.str();
  };
  for (std::uint64_t seed = first_seed; seed < first_seed + count; seed += 2) {
    auto second = std::async(std::launch::async, transcript_of, seed + 1);
    std::cout << transcript_of(seed);
    std::cout << second.get();
  }
  std::cout << "requests " << requests << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "differential: " << error.what() << '\n';
  return 1;
}
