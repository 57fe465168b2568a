// The input is a file on the board.
#include "perf_shim/host/record.hpp"

#include <cstring>
#include <vector>

#include "perf_shim/base/hash.hpp"
#include "perf_shim/config/settings.hpp"
#include "target.hpp"

using namespace perf_shim;

namespace {

void check_record(std::span<const std::byte> bytes) {
  const std::optional<Record> record = decode(bytes);
  if (!record) return;
  const Presence& presence = record->presence;
  require(presence.weight >= min_weight && presence.weight <= max_weight);
  require(presence.tenant_class <= TenantClass::bulk && presence.qp_class <= TenantClass::bulk);
  require(presence.latency_target_ns >= 0 && presence.latency_target_ns <= 1_s);
  for (const Load& load : presence.load.values) {
    require(load.bytes_per_ns >= 0 && load.bytes_per_ns <= 10'000);
    require(load.base_delay_ns >= 0 && load.base_delay_ns <= 1_s);
  }
  require(record->delay.mean_ns >= 0 && record->delay.least_ns >= 0);
  const std::optional<Record> again = decode(encode(*record));
  require(again && again->tenant == record->tenant && again->presence.weight == presence.weight);
}

void check_order(std::span<const std::byte> bytes) {
  const std::optional<Order> order = decode_order(bytes);
  if (!order) return;
  require(order->weight.value_or(1) >= min_weight && order->weight.value_or(1) <= max_weight);
  require(order->mode.value_or(Mode::off) <= Mode::off);
  const double cap = order->rate_cap_bytes_per_ns.value_or(0);
  require(cap == 0 || (cap >= min_rate_cap_bytes_per_ns && cap <= 10'000));
  const std::optional<Order> again = decode_order(encode(*order));
  require(again && again->tenant_id == order->tenant_id && again->weight == order->weight);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto input = std::as_bytes(std::span(data, size));
  check_record(input);
  check_order(input);
  if (size < record_bytes) return 0;

  // A mutation never gets past the checksum, but a neighbour can write a right one.
  std::vector<std::byte> sealed(input.begin(), input.end());
  constexpr std::size_t checksum_offset = record_bytes - sizeof(std::uint64_t);
  const std::uint64_t checksum = stable_hash(input.first(checksum_offset));
  std::memcpy(&sealed[checksum_offset], &checksum, sizeof checksum);
  check_record(sealed);
  check_order(sealed);
  return 0;
}
