#include "perf_shim/runtime/delay_watch.hpp"

#include <algorithm>

namespace perf_shim {
namespace {

constexpr std::int64_t recent_ns = 1_s;
constexpr std::size_t most_named_senders = 4;

void merge(Delays& total, const Delays& more) {
  total.count += more.count;
  total.sum_ns += more.sum_ns;
  total.most_ns = std::max(total.most_ns, more.most_ns);
}

std::int64_t mean_ns_of(const Delays& delays) {
  return delays.count == 0 ? 0 : delays.sum_ns / static_cast<std::int64_t>(delays.count);
}

// The heaviest, in the order of their IDs.
std::vector<Journal::Sender> senders_among(std::span<const Record* const> records,
                                           std::uint64_t own_tenant_id) {
  std::map<std::uint64_t, Journal::Sender> by_id;
  for (const Record* record : records) {
    const Presence& other = record->presence;
    if (other.tenant_class != TenantClass::bulk || other.tenant_id == own_tenant_id) continue;
    Journal::Sender& sender = by_id[other.tenant_id];
    sender.tenant = record->tenant;
    sender.is_held_back |= !is_passive(record->mode);
    for (const Load& load : other.load.values) sender.bytes_per_ns += load.bytes_per_ns;
    if (by_id.size() <= 4 * most_named_senders) continue;
    by_id.erase(
        std::ranges::min_element(by_id, {}, [](auto& each) { return each.second.bytes_per_ns; }));
  }
  std::vector<Journal::Sender> senders;
  senders.reserve(by_id.size());
  for (auto& [id, sender] : by_id) senders.push_back(std::move(sender));
  while (senders.size() > most_named_senders)
    senders.erase(std::ranges::min_element(senders, {}, &Journal::Sender::bytes_per_ns));
  return senders;
}

}  // namespace

void DelayWatch::note_neighbours(std::span<const Record* const> records,
                                 std::uint64_t own_tenant_id, std::int64_t now_ns) {
  std::vector<Journal::Sender> senders = senders_among(records, own_tenant_id);
  const auto is_same = [](const Journal::Sender& one, const Journal::Sender& other) {
    return one.tenant == other.tenant && one.is_held_back == other.is_held_back;
  };
  if (std::ranges::equal(senders, senders_, is_same)) {
    // Not the highest: a sender's first rate is that of filling its queues.
    for (std::size_t index = 0; index < senders.size(); ++index) {
      if (senders[index].bytes_per_ns > 0) senders_[index] = std::move(senders[index]);
    }
    return;
  }
  // Among many, the heaviest change all the time.
  const bool is_reshuffle =
      senders.size() == most_named_senders && senders_.size() == senders.size();
  if (!is_reshuffle) log(now_ns);
  senders_ = std::move(senders);
}

void DelayWatch::add(const Delays& samples, std::int64_t now_ns) {
  if (unlogged_since_ns_ == 0) unlogged_since_ns_ = now_ns;
  if (samples.count == 0) return;
  least_ns_ = least_ns_ == 0 ? samples.least_ns : std::min(least_ns_, samples.least_ns);
  if (const std::int64_t age_ns = now_ns - newer_since_ns_; age_ns >= recent_ns) {
    older_ = age_ns < 2 * recent_ns ? newer_ : Delays{};
    newer_ = {};
    newer_since_ns_ = now_ns;
  }
  merge(newer_, samples);
  merge(unlogged_, samples);

  const std::int64_t mean_ns = recent(now_ns).mean_ns;
  const bool has_moved =
      std::max(mean_ns, logged_mean_ns_) > 4 * std::min(mean_ns, logged_mean_ns_) &&
      now_ns - unlogged_since_ns_ >= recent_ns;
  if (cadence_.is_due(now_ns) || has_moved) log(now_ns);
}

void DelayWatch::finish(std::int64_t now_ns) {
  log(now_ns);
  unlogged_since_ns_ = 0;
}

void DelayWatch::log(std::int64_t now_ns) {
  const std::int64_t interval_ns = now_ns - std::exchange(unlogged_since_ns_, now_ns);
  const Delays delays = std::exchange(unlogged_, {});
  if (delays.count == 0) return;
  logged_mean_ns_ = mean_ns_of(delays);
  journal_.note_delay({logged_mean_ns_, delays.most_ns, least_ns_}, delays.count, interval_ns,
                      senders_);
}

Record::Delay DelayWatch::recent(std::int64_t now_ns) const {
  if (now_ns - newer_since_ns_ > recent_ns + Classifier::small_linger_ns) return {};
  Delays both = older_;
  merge(both, newer_);
  return {mean_ns_of(both), both.most_ns, least_ns_};
}

}  // namespace perf_shim
