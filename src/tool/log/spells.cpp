#include "spells.hpp"

#include <algorithm>
#include <vector>

namespace perf_shim::cli {
namespace {

// Far more than run at once. Processes that were killed never close theirs.
constexpr std::size_t max_open_spells = 8192;

}  // namespace

void SpellTracker::add(const LogEvent& event) {
  const std::string key = event.process();
  const bool begins_spell = event.kind() == "class" || event.kind() == "window";
  if (begins_spell && open_spells_ >= max_open_spells) close_quiet_half();
  const auto found = begins_spell ? processes_.try_emplace(key).first : processes_.find(key);
  if (found == processes_.end()) return;
  if (event.kind() == "start") return close(found);  // the PID is in use again
  Process& process = found->second;
  process.last_us = std::max(process.last_us, event.time_us);
  if (event.kind() == "summary") return close(found);
  if (event.kind() == "set" && event.text("setting") == "mode") {
    // In mode off, no later event would end them.
    for (const char* direction : {" outbound", " inbound"})
      end_spell(process, event.port() + direction);
  }
  if (!begins_spell) return;

  end_spell(process, event.place());
  process.causes.emplace(event.place(), event.without_structures());
  ++open_spells_;
}

void SpellTracker::finish() {
  while (!processes_.empty()) close(processes_.begin());
}

void SpellTracker::close_quiet_half() {
  std::vector<Processes::iterator> entries;
  for (auto entry = processes_.begin(); entry != processes_.end(); ++entry)
    entries.push_back(entry);
  std::ranges::sort(entries, {}, [](auto entry) { return entry->second.last_us; });
  entries.resize((entries.size() + 1) / 2);
  for (const auto entry : entries) close(entry);
}

void SpellTracker::end_spell(Process& process, const std::string& place) {
  if (auto cause = process.causes.extract(place)) {
    report_({std::move(cause.mapped()), process.last_us});
    --open_spells_;
  }
}

void SpellTracker::close(Processes::iterator entry) {
  Process& process = entry->second;
  while (!process.causes.empty()) end_spell(process, std::string(process.causes.begin()->first));
  processes_.erase(entry);
}

}  // namespace perf_shim::cli
