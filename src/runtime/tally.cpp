#include "perf_shim/runtime/tally.hpp"

#include "perf_shim/log/warning.hpp"

namespace perf_shim {

void Tally::add(const Counters& counters) {
  const std::lock_guard guard(mutex_);
  counters_ += counters;
  has_news_ |= counters.requests + counters.sub_requests > 0;
}

void Tally::count_managed_qp(std::string_view backend) {
  const std::lock_guard guard(mutex_);
  ++managed_qps_;
  backend_ = backend_ == "none" || backend_ == backend ? backend : "mixed";
  has_news_ = true;
}

void Tally::count_unmanaged_qp(std::string_view device, std::string_view reason, bool warns) try {
  const std::lock_guard guard(mutex_);
  ++unmanaged_qps_;
  has_news_ = true;
  if (!reasons_.emplace(reason).second) return;
  log_.write("passthrough", {{"device", device}, {"reason", reason}});
  if (warns) warn({"a QP on ", device, " is not isolated: ", reason});
} catch (const std::bad_alloc&) {
  return;
}

void Tally::write_summary() {
  const std::lock_guard guard(mutex_);
  if (!std::exchange(has_news_, false)) return;
  log_.write_last("summary", {{"backend", backend_},
                              {"requests", counters_.requests},
                              {"split_requests", counters_.split_requests},
                              {"sub_requests", counters_.sub_requests},
                              {"unscheduled_requests", counters_.unscheduled_requests},
                              {"waits", counters_.waits},
                              {"enables", counters_.enables},
                              {"pauses", counters_.pauses},
                              {"resumes", counters_.resumes},
                              {"stalls", counters_.stalls},
                              {"managed_qps", managed_qps_},
                              {"unmanaged_qps", unmanaged_qps_},
                              {"dropped_events", log_.dropped_events()}});
}

}  // namespace perf_shim
