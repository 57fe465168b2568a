#pragma once

#include <chrono>
#include <cstddef>
#include <cstdio>

namespace client {

// Prints a line with the time, as bash's EPOCHREALTIME has it, and the size of what has arrived.
inline void report_message(std::size_t bytes) {
  const std::chrono::duration<double> seconds = std::chrono::system_clock::now().time_since_epoch();
  std::printf("%.6f %zu\n", seconds.count(), bytes);
  std::fflush(stdout);
}

}  // namespace client
