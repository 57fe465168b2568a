// What its fair share would give each tenant: its result on an ideal port, which has no queue and
// costs no CPU. At every moment that port divides each direction by weight among the tenants that
// are sending. Nobody gets more than it reaches alone, and what one leaves goes to the others.
#pragma once

#include <span>
#include <vector>

namespace perf_shim::ab {

// Bytes are those on the wire, with their headers.
struct Demand {
  bool is_inbound = false;
  double weight = 1;
  double peak_bytes_per_ns = 0;  // alone, while it sends
  double transfer_bytes = 0;     // zero: it is steady
  double gap_ns = 0;
};

// How many times as long as alone its bytes take.
struct Stretch {
  double mean = 1;
  double worst = 1;  // of a single transfer
};

// Whether bursts meet in a short run is luck, so each tenant gets its worst of several runs of
// `duration_ns`, which begin at different points of the tenants' periods.
std::vector<Stretch> fair_stretches(std::span<const Demand> demands, double port_bytes_per_ns,
                                    double duration_ns);

}  // namespace perf_shim::ab
