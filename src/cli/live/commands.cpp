#include "commands.hpp"

namespace perf_shim::cli {

void add_live_commands(CLI::App& /*app*/) {}

}  // namespace perf_shim::cli
