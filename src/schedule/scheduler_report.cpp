// What a scheduler tells the review.
#include <algorithm>

#include "perf_shim/schedule/scheduler.hpp"

namespace perf_shim {

void Scheduler::Report::merge(const Report& other) {
  delay_ns = std::max(delay_ns, other.delay_ns);
  if (base_delay_ns == 0) base_delay_ns = other.base_delay_ns;
  capacity_bytes_per_ns = std::max(capacity_bytes_per_ns, other.capacity_bytes_per_ns);
  sees_foreign_queue |= other.sees_foreign_queue;
  was_hungry |= other.was_hungry;
  was_capped |= other.was_capped;
  yield = std::max(yield, other.yield);
  busy_ns = std::max(busy_ns, other.busy_ns);
  running_flows += other.running_flows;
  paused_flows += other.paused_flows;
  pauses += other.pauses;
  resumes += other.resumes;
  stalls += other.stalls;
  paths.held_by.take_worse(other.paths.held_by);
  paths.was_needless |= other.paths.was_needless;
}

Scheduler::Report Scheduler::report(std::int64_t now_ns) {
  count_busy_time(now_ns);
  commitment_.note_delivered(delivered_bytes_, now_ns);
  window_.note_best_rate(commitment_.best_bytes_per_ns());
  Report report = std::exchange(report_, {});
  report.delay_ns = window_.delay_ns();
  report.base_delay_ns = window_.base_delay_ns();
  report.capacity_bytes_per_ns = window_.capacity_bytes_per_ns();
  report.yield = window_.take_yield();
  report.paths = paths_.report();
  report.paths.was_needless &= has_short_requests();
  report.sees_foreign_queue = window_.sees_foreign_queue();
  report.paused_flows = activation_.waiting();
  report.running_flows = flows_with_work_ - report.paused_flows;
  return report;
}

}  // namespace perf_shim
