// usage: cpu-costs CALL SITUATION | pieces N | chained-pieces N | wait | beat TICKS | sleep | idle
// Repeats one operation on the emulated NIC, and prints how often it ran and its median time in ns.
#include <poll.h>

#include <ctime>
#include <iostream>
#include <map>
#include <string>

#include "control_wqes.hpp"
#include "situations.hpp"

namespace bench {
namespace {

constexpr std::size_t buffer_bytes = 65536;
// bench/cpu/run gives the shim this chunk.
constexpr std::size_t batched_piece_bytes = 256;

Operation call_named(const std::string& name, Calls& calls) {
  const std::map<std::string, Operation> operations{
      {"post", {[&](Sender sender, int burst) { calls.post(sender, burst, 16, 1); }}},
      {"chain", {[&](Sender sender, int burst) { calls.post(sender, burst, 16, 9); }}},
      {"wr", {.run = std::bind_front(&Calls::post_by_builders, &calls), .has_builders = true}},
      {"poll-empty", {std::bind_front(&Calls::poll_empty, &calls)}},
      {"poll-one", {std::bind_front(&Calls::poll_one, &calls)}},
      {"poll-many", {[&](Sender sender, int) { calls.poll_many(sender); }}},
      {"4k", {[&](Sender sender, int) { calls.post_and_complete(sender, 4096); }}},
      {"64k", {[&](Sender sender, int) { calls.post_and_complete(sender, 65536); }}},
      {"ex-poll-empty",
       {.run = std::bind_front(&Calls::poll_empty_extended, &calls), .has_extended_cq = true}},
      {"ex-poll-one",
       {.run = std::bind_front(&Calls::poll_one_extended, &calls), .has_extended_cq = true}},
  };
  rig::require(operations.contains(name), "there is no such call");
  return operations.at(name);
}

double process_cpu_ns() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) * 1e9 + static_cast<double>(used.tv_nsec);
}

// The time that it prints is the CPU time of all threads.
void measure_sleeps(int count, timespec duration) {
  const double start_ns = process_cpu_ns();
  for (int sleep = 0; sleep < count; ++sleep) ppoll(nullptr, 0, &duration, nullptr);
  std::cout << count << ' ' << std::fixed << (process_cpu_ns() - start_ns) / count << '\n';
}

void measure(const std::string& name, const std::string& argument) {
  const rig::Host host(rig::Side::near);
  Meter meter;
  Calls calls(host, meter, buffer_bytes);
  const auto post_requests = [&](std::size_t length_bytes, std::size_t chain_length) {
    run_in("busy", {[&](Sender sender, int) { calls.post(sender, 1, length_bytes, chain_length); }},
           host, meter);
  };

  if (name == "sleep") return measure_sleeps(5000, {.tv_nsec = 20'000});
  if (name == "idle") {
    const auto cq = host.make_cq(1024);
    const rig::Connection connection(host, cq.get(), host, cq.get(),
                                     {.depth = 1024, .sges = 1, .receives = 1});
    return measure_sleeps(5, {.tv_sec = 1});
  }
  if (name == "pieces") {
    post_requests(batched_piece_bytes * std::stoul(argument), 1);
  } else if (name == "chained-pieces") {
    post_requests(batched_piece_bytes, std::stoul(argument));
  } else if (name == "wait") {
    post_waits(host, meter);
  } else if (name == "beat") {
    post_beats(host, meter, static_cast<std::uint32_t>(std::stoul(argument)));
  } else {
    run_in(argument, call_named(name, calls), host, meter);
  }
  meter.print();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  bench::measure(arguments.at(0), arguments.size() > 1 ? arguments[1] : "");
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
