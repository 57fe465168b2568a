#include "spells.hpp"

#include <algorithm>

namespace perf_shim::cli {
namespace {

// Far more than run at once. Processes that were killed never close theirs.
constexpr std::size_t max_open_spells = 8192;

}  // namespace

void SpellTracker::add(const LogEvent& event) {
  const std::pair key(std::string(event.tenant()), event.pid);
  const bool begins_spell = event.kind() == "class" || event.kind() == "window";
  if (begins_spell && open_spells_ >= max_open_spells) {
    const auto last_us = [](const auto& entry) { return entry.second.last_us; };
    close(std::ranges::min_element(processes_, {}, last_us));
  }
  const auto found = begins_spell ? processes_.try_emplace(key).first : processes_.find(key);
  if (found == processes_.end()) return;
  if (event.kind() == "start") return close(found);  // the PID is in use again
  Process& process = found->second;
  process.last_us = std::max(process.last_us, event.time_us);
  if (event.kind() == "summary") return close(found);
  if (!begins_spell) return;

  if (auto earlier = process.causes.extract(event.lane())) {
    report_({std::move(earlier.mapped()), process.last_us});
    --open_spells_;
  }
  process.causes.emplace(event.lane(), event.without_structures());
  ++open_spells_;
}

void SpellTracker::finish() {
  while (!processes_.empty()) close(processes_.begin());
}

void SpellTracker::close(Processes::iterator process) {
  for (auto& [lane, cause] : process->second.causes) {
    report_({std::move(cause), process->second.last_us});
    --open_spells_;
  }
  processes_.erase(process);
}

}  // namespace perf_shim::cli
