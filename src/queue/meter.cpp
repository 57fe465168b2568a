#include "perf_shim/queue/meter.hpp"

namespace perf_shim {
namespace {

template <class T>
[[gnu::noinline, gnu::no_sanitize_thread]] T peek(const T& shared) {
  return *static_cast<const volatile T*>(&shared);
}

template <class T>
[[gnu::noinline, gnu::no_sanitize_thread]] T take(T& shared) {
  const T value = peek(shared);
  if (value != 0) *static_cast<volatile T*>(&shared) = 0;
  return value;
}

std::uint64_t growth(const std::uint64_t& total, std::uint64_t& harvested) {
  const std::uint64_t now = peek(total);
  return now - std::exchange(harvested, now);
}

}  // namespace

bool Meter::has_news() const {
  return peek(totals.counters.requests) != harvested_.counters.requests || timed.delay_ns != 0 ||
         (peek(peak_large_bytes_.values[0]) | peek(peak_large_bytes_.values[1])) != 0 ||
         peek(totals.large_bytes.values[0]) != harvested_.large_bytes.values[0] ||
         peek(totals.large_bytes.values[1]) != harvested_.large_bytes.values[1];
}

void Meter::harvest(PerDirection<Traffic>& traffic, Counters& counters) {
  Counters news;
  Counters::zip([](auto& part, const auto& total, auto& before) { part = growth(total, before); },
                news, totals.counters, harvested_.counters);
  counters += news;

  PerDirection<Traffic> own;
  auto& [outbound, inbound] = own.values;
  const std::uint64_t small_reads = growth(totals.small_reads, harvested_.small_reads);
  const std::uint64_t small_bytes = growth(totals.small_bytes, harvested_.small_bytes);
  inbound.small_requests = small_reads / one_request;
  inbound.small_bytes = std::min(small_reads % one_request, small_bytes);
  outbound.small_bytes = small_bytes - inbound.small_bytes;
  for (const Direction direction : directions) {
    Traffic& sent = own[direction];
    const std::uint64_t passes =
        growth(totals.short_passes[direction], harvested_.short_passes[direction]);
    counters.large_bytes += passes % one_request;
    sent.large_requests = passes / one_request + growth(totals.large_requests[direction],
                                                        harvested_.large_requests[direction]);
    sent.large_bytes = passes % one_request +
                       growth(totals.large_bytes[direction], harvested_.large_bytes[direction]);
    sent.peak_large_bytes = take(peak_large_bytes_[direction]);
    // A long request is posted once, but its job is bulk for as long as it moves.
    if (sent.large_requests == 0)
      sent.peak_large_bytes = std::max(sent.peak_large_bytes, sent.large_bytes);
  }
  outbound.small_requests =
      news.requests - std::min(news.requests, inbound.requests() + outbound.large_requests);
  for (const Direction direction : directions) traffic[direction].merge(own[direction]);
}

}  // namespace perf_shim
