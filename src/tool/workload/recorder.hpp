#pragma once

#include <vector>

#include "emulator/virtual_clock.hpp"
#include "tool/runner/ticket.hpp"

namespace perf_shim::ab {

// Turns a tenant's completions into its figures.
class Recorder {
 public:
  Recorder(const Ticket& ticket, std::int64_t start_ns);

  void record(std::int64_t posted_ns, std::int64_t completed_ns);  // one completion
  void record_transfer(std::int64_t begun_ns, std::int64_t ended_ns);
  void note_time(std::int64_t now_ns);
  Figures finish(std::int64_t now_ns);

 private:
  const Ticket& ticket_;
  std::int64_t start_ns_;
  std::int64_t measured_from_ns_;
  std::optional<nic::Usage> first_usage_;
  std::int64_t first_usage_ns_ = 0;
  std::uint64_t measured_completions_ = 0;
  std::vector<float> latencies_us_;
  std::vector<float> transfers_us_;
  Figures figures_;
};

}  // namespace perf_shim::ab
