// In each case, one job's flows could hold each other up.
#pragma once

#include <cstddef>
#include <cstdint>

namespace bench {

// The rate of a stream of WRITEs, beside SENDs to a peer that posts a receive each millisecond.
double mbps_beside_slow_consumer();
// The same within one device, beside WRITEs over a slow link to a second device.
double mbps_beside_slow_link();

enum class Stuck : std::uint8_t { dead, not_ready };
// The longest of three healthy 1 MiB WRITEs.
double write_ms_beside(Stuck kind, std::size_t peers);

// Until four WRITEs on each QP have completed. A run that is cut short is extrapolated.
double seconds_for_busy_qps(std::size_t qps);

}  // namespace bench
