#include "perf_shim/host/record.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "perf_shim/base/hash.hpp"
#include "perf_shim/config/settings.hpp"

namespace perf_shim {
namespace {

constexpr std::array magic{'P', 'S', 'H', 'B'};
constexpr double weight_scale = 1000;
constexpr double max_bytes_per_ns = 1000;

struct StoredLoad {
  std::uint64_t bytes_per_second;
  std::uint32_t base_delay_ns;
  std::uint8_t bulk;
  std::uint8_t hungry;
  std::uint16_t reserved;
};

struct Stored {
  std::array<char, 4> magic;
  std::uint16_t version;
  std::uint8_t tenant_class;
  std::uint8_t observing;
  std::int64_t written_ns;
  std::uint64_t tenant_id;
  std::uint32_t weight_thousandths;
  std::uint32_t pid;
  std::array<StoredLoad, 2> load;
  std::array<char, 184> tenant;
  std::uint64_t checksum;  // a read can overlap a write
};
static_assert(sizeof(Stored) == record_bytes && std::has_unique_object_representations_v<Stored>);

std::uint64_t checksum_of(const Stored& stored) {
  return stable_hash(std::as_bytes(std::span(&stored, 1)).first(offsetof(Stored, checksum)));
}

}  // namespace

std::array<std::byte, record_bytes> encode(const Record& record) {
  const Presence& presence = record.presence;
  Stored stored{
      .magic = magic,
      .version = record_version,
      .tenant_class = static_cast<std::uint8_t>(presence.tenant_class),
      .observing = static_cast<std::uint8_t>(record.observing),
      .written_ns = record.written_ns,
      .tenant_id = presence.tenant_id,
      .weight_thousandths = static_cast<std::uint32_t>(std::lround(presence.weight * weight_scale)),
      .pid = record.pid,
  };
  std::ranges::transform(presence.load.values, stored.load.begin(), [](const Load& load) {
    return StoredLoad{
        .bytes_per_second = static_cast<std::uint64_t>(load.bytes_per_ns * 1_s),
        .base_delay_ns = static_cast<std::uint32_t>(std::min(load.base_delay_ns, 1_s)),
        .bulk = static_cast<std::uint8_t>(load.bulk),
        .hungry = static_cast<std::uint8_t>(load.hungry),
    };
  });
  record.tenant.copy(stored.tenant.data(), stored.tenant.size());
  stored.checksum = checksum_of(stored);
  return std::bit_cast<std::array<std::byte, record_bytes>>(stored);
}

std::optional<Record> decode(std::span<const std::byte> bytes) {
  // Later versions only append, so these bytes mean the same in all of them.
  if (bytes.size() < record_bytes) return std::nullopt;
  Stored stored{};
  std::memcpy(&stored, bytes.data(), record_bytes);
  if (stored.magic != magic || stored.version < 1 || stored.checksum != checksum_of(stored) ||
      stored.tenant_class > static_cast<std::uint8_t>(TenantClass::bulk)) {
    return std::nullopt;
  }
  Record record{
      .presence = {.tenant_id = stored.tenant_id,
                   .weight =
                       std::clamp(stored.weight_thousandths / weight_scale, min_weight, max_weight),
                   .tenant_class = static_cast<TenantClass>(stored.tenant_class)},
      .observing = stored.observing != 0,
      .written_ns = stored.written_ns,
      .pid = stored.pid,
      .tenant = {stored.tenant.begin(), std::ranges::find(stored.tenant, '\0')},
  };
  std::ranges::transform(
      stored.load, record.presence.load.values.begin(), [](const StoredLoad& load) {
        return Load{
            .bulk = load.bulk != 0,
            .hungry = load.hungry != 0,
            .bytes_per_ns =
                std::min(static_cast<double>(load.bytes_per_second) / 1_s, max_bytes_per_ns),
            .base_delay_ns = std::min<std::int64_t>(load.base_delay_ns, 1_s),
        };
      });
  return record;
}

}  // namespace perf_shim
