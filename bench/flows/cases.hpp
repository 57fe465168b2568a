// In each case, one job's flows could hold each other up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace bench {

// The rate of a stream of WRITEs, beside SENDs to a peer that posts a receive each millisecond.
double mbps_beside_slow_consumer();
// The same within one device, beside WRITEs over a slow link to a second device.
double mbps_beside_slow_link();

// From one device to another, asleep between completions, so that several fit a small guest.
struct Route {
  std::string from;
  std::string to;
  double seconds;
};
// Both leave out the first half of the time.
double stream_mbps(const Route& route, bool reads);
double probe_mean_ms(const Route& route);

enum class Stuck : std::uint8_t { dead, not_ready };
// The longest of three healthy 1 MiB WRITEs.
double write_ms_beside(Stuck kind, std::size_t peers);

// Until four WRITEs on each QP have completed. A run that is cut short is extrapolated.
double seconds_for_busy_qps(std::size_t qps);

}  // namespace bench
