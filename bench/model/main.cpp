// usage: modelled-figures [calibration | BACKEND [CASE]]
// Prints the modelled figures beside their targets. Exits with 1 if one is missed.
#include <iostream>

#include "cases.hpp"

int main(int argc, char** argv) try {
  using namespace perf_shim::ab;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  int missed = 0;
  if (arguments.empty() || arguments[0] == "calibration") missed += report_calibration();
  for (const std::string backend : {"software", "mlx5"}) {
    if (!arguments.empty() && arguments[0] != backend) continue;
    missed += report_targets(backend, arguments.size() > 1 ? arguments[1] : "");
  }
  return missed > 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
