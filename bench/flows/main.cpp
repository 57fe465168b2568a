// usage: flow-cases slow-consumer | slow-link | dead PEERS | rnr PEERS | busy QPS
//        flow-cases write|read|probe DEVICE PEER_DEVICE SECONDS
// Runs one case and prints its figure.
#include <iomanip>
#include <iostream>
#include <string>
#include <vector>

#include "cases.hpp"

namespace {

double figure_for(const std::vector<std::string>& arguments) {
  const std::string& name = arguments.at(0);
  if (name == "slow-consumer") return bench::mbps_beside_slow_consumer();
  if (name == "slow-link") return bench::mbps_beside_slow_link();
  if (name == "write" || name == "read" || name == "probe") {
    const bench::Route route{arguments.at(1), arguments.at(2), std::stod(arguments.at(3))};
    return name == "probe" ? bench::probe_mean_ms(route)
                           : bench::stream_mbps(route, name == "read");
  }
  const std::size_t count = std::stoul(arguments.at(1));
  if (name == "dead") return bench::write_ms_beside(bench::Stuck::dead, count);
  if (name == "rnr") return bench::write_ms_beside(bench::Stuck::not_ready, count);
  if (name == "busy") return bench::seconds_for_busy_qps(count);
  throw std::invalid_argument("there is no case " + name);
}

}  // namespace

int main(int argc, char** argv) try {
  std::cout << std::fixed << std::setprecision(2) << figure_for({argv + 1, argv + argc}) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
