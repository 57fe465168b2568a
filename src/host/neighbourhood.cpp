#include "perf_shim/host/neighbourhood.hpp"

#include <cmath>
#include <tuple>
#include <utility>

#include "perf_shim/host/board.hpp"

namespace perf_shim {
namespace {

constexpr std::size_t crowd_per_turn = 16;
constexpr std::size_t silent_per_turn = 4;
// A neighbour with more than this part of the neighbours' traffic is read every time.
constexpr double much_traffic = 1.0 / 16;
constexpr std::int64_t abandoned_after_ns = 5_s;

double rate_of(const Record& record) {
  const auto& [outbound, inbound] = record.presence.load.values;
  return outbound.bytes_per_ns + inbound.bytes_per_ns;
}

// What decides the others' regimes and shares.
auto standing_of(const Record& record) {
  const Presence& own = record.presence;
  return std::tuple(record.mode, own.tenant_id, own.weight, own.tenant_class, own.qp_class,
                    own.latency_target_ns, own.never_reads, own.load.values[0].bulk,
                    own.load.values[1].bulk);
}

}  // namespace

bool Neighbourhood::Rotation::pass_on(std::size_t count, std::map<std::string_view, Entry*>& due) {
  if (members.size() <= count) {
    due.insert(members.begin(), members.end());
    return true;
  }
  auto next = members.upper_bound(last);
  for (; next != members.end() && count > 0; --count) due.insert(*next++);
  last = next == members.end() ? "" : std::prev(next)->first;
  return last.empty();
}

Neighbourhood::Entries::iterator Neighbourhood::entry_for(std::string_view name) {
  auto entry = entries_.find(name);
  if (entry != entries_.end() || entries_.size() == Listing::most_entries) return entry;
  entry = entries_.emplace(name, Entry{}).first;
  due_.emplace(entry->first, &entry->second);
  return entry;
}

Neighbourhood::Entries::iterator Neighbourhood::erase(Entries::iterator entry) {
  has_changed_ |= entry->second.record.has_value();
  for (auto* index : {&live_.members, &silent_.members, &due_, &heavy_}) index->erase(entry->first);
  return entries_.erase(entry);
}

void Neighbourhood::note_file(std::string_view name) {
  if (const auto entry = entry_for(name); entry != entries_.end()) entry->second.is_listed = true;
}

void Neighbourhood::end_listing(bool is_whole) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const bool stays = std::exchange(entry->second.is_listed, false) || !is_whole;
    entry = stays ? std::next(entry) : erase(entry);
  }
}

void Neighbourhood::note_change(std::string_view name, std::int64_t for_ns) {
  const auto entry = entry_for(name);
  if (entry == entries_.end()) return;
  entry->second.due_for_ns = for_ns;
  due_.emplace(entry->first, &entry->second);
}

void Neighbourhood::forget(std::string_view name) {
  if (const auto entry = entries_.find(name); entry != entries_.end()) erase(entry);
}

void Neighbourhood::doubt_all() {
  due_.insert(live_.members.begin(), live_.members.end());
  has_changed_ = true;
}

Neighbourhood::Outcome Neighbourhood::refresh(Listing& listing, std::int64_t wall_now_ns) {
  const bool is_crowded = live_.members.size() > most_read_in_full;
  // Rotations go by the clock, so that news costs little more than its own record.
  const bool is_turn = std::abs(wall_now_ns - turn_ns_) >= Board::heartbeat_ns / 2;
  if (is_turn) turn_ns_ = wall_now_ns;
  if (is_turn || !is_crowded)
    has_changed_ |= live_.pass_on(is_crowded ? crowd_per_turn : most_read_in_full, due_);
  if (is_turn || silent_.members.size() <= silent_per_turn) silent_.pass_on(silent_per_turn, due_);
  due_.insert(heavy_.begin(), heavy_.end());

  int reads = 0;
  int survivors = 0;
  int deaths = 0;
  for (const auto& [name, entry] : std::exchange(due_, {})) {
    const bool was_live = entry->record.has_value();
    read(listing, name, *entry, wall_now_ns);
    ++reads;
    if (was_live) ++(entry->record ? survivors : deaths);
  }
  // If most of our sample has died, so has most of the crowd.
  if (is_crowded && is_turn && deaths > survivors) {
    for (const auto& [name, entry] : decltype(due_)(live_.members)) {
      read(listing, name, *entry, wall_now_ns);
      ++reads;
    }
  }
  if (has_changed_) count();
  return {reads, std::exchange(has_changed_, false)};
}

void Neighbourhood::read(Listing& listing, std::string_view name, Entry& entry,
                         std::int64_t wall_now_ns) {
  const std::string file(name);
  const bool was_live = entry.record.has_value();
  const auto before = was_live ? standing_of(*entry.record) : standing_of({});
  // A read that overlapped a write must not make the neighbour vanish for a heartbeat.
  if (auto record = listing.record(file)) entry.record = std::move(record);
  if (!entry.record || !Board::is_live(*entry.record, wall_now_ns)) {
    has_changed_ |= was_live;
    live_.members.erase(name);
    silent_.members.emplace(name, &entry);
    return listing.clear_away(file, std::exchange(entry.record, std::nullopt),
                              wall_now_ns - abandoned_after_ns);
  }

  if (!was_live) {
    silent_.members.erase(name);
    live_.members.emplace(name, &entry);
  }
  if (entry.due_for_ns > 0) entry.due_until_ns = wall_now_ns + std::exchange(entry.due_for_ns, 0);
  if (wall_now_ns < entry.due_until_ns) due_.emplace(name, &entry);
  const double moved = std::abs(rate_of(*entry.record) - entry.counted_bytes_per_ns);
  has_changed_ |=
      !was_live || before != standing_of(*entry.record) || moved > heavy_bytes_per_ns_ / 4;
}

void Neighbourhood::count() {
  records_.clear();
  double total_bytes_per_ns = 0;
  for (const auto& [name, entry] : live_.members) {
    records_.push_back(&*entry->record);
    total_bytes_per_ns += entry->counted_bytes_per_ns = rate_of(*entry->record);
  }
  heavy_bytes_per_ns_ = much_traffic * total_bytes_per_ns;
  heavy_.clear();
  for (const auto& member : live_.members) {
    if (member.second->counted_bytes_per_ns > heavy_bytes_per_ns_) heavy_.insert(member);
  }
}

}  // namespace perf_shim
