#include "perf_shim/host/record.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "perf_shim/base/hash.hpp"

namespace perf_shim {
namespace {

constexpr double weight_scale = 1000;
constexpr double max_stored_bytes_per_ns = 10'000;
// The numbers on the board, whatever becomes of the enumerations.
constexpr std::array stored_modes{Mode::automatic, Mode::always, Mode::observe, Mode::off};
constexpr std::uint8_t no_mode = 255;
constexpr std::uint8_t has_not_asked_flag = 1;
constexpr std::uint8_t never_reads_flag = 2;

struct StoredLoad {
  std::uint64_t bytes_per_second;
  std::uint64_t unmanaged_bytes_per_second;
  std::uint32_t base_delay_ns;
  std::uint32_t added_delay_ns;
  std::uint8_t bulk;
  std::uint8_t hungry;
  std::uint8_t capped;
  std::uint8_t regime;
  std::uint32_t reserved;
};

struct StoredRecord {
  static constexpr std::array own_magic{'P', 'S', 'H', 'B'};

  std::array<char, 4> magic;
  std::uint16_t version;
  std::uint8_t tenant_class;
  std::uint8_t mode;
  std::int64_t written_ns;
  std::uint64_t tenant_id;
  std::uint32_t weight_thousandths;
  std::uint32_t pid;
  std::array<StoredLoad, 2> load;
  std::uint64_t cap_bytes_per_second;
  std::uint32_t latency_target_ns;
  std::uint32_t running_qps;
  std::uint32_t paused_qps;
  std::uint8_t qp_class;
  std::uint8_t weight_is_locked;
  std::uint8_t mode_is_locked;
  std::uint8_t flags;  // zero in the first release
  std::array<char, 24> device;
  std::array<char, 104> tenant;
  std::uint64_t checksum;  // a read can overlap a write
};

struct StoredOrder {
  static constexpr std::array own_magic{'P', 'S', 'H', 'O'};

  std::array<char, 4> magic;
  std::uint16_t version;
  std::uint8_t is_for_host;
  std::uint8_t mode;
  std::int64_t written_ns;
  std::uint64_t tenant_id;
  std::uint32_t weight_thousandths;
  std::uint32_t has_cap;
  std::uint64_t cap_bytes_per_second;
  std::array<std::uint8_t, 104> reserved;
  std::array<char, 104> tenant;
  std::uint64_t checksum;
};

struct StoredAnnex {
  std::array<char, 24> release;
  std::array<std::int64_t, 3> delays_ns;
  std::uint8_t rate_cap_is_locked;
  std::array<std::uint8_t, 3> reserved;
  std::uint32_t unpaced_qps;
  std::uint64_t checksum;
};

struct StoredHolder {
  std::array<std::uint8_t, 16> peer;
  std::uint32_t queue_ns;
  std::uint8_t congestion;
  std::array<std::uint8_t, 3> reserved;
  std::uint64_t checksum;
};

template <class Stored>
Block seal(Stored stored, const std::string& tenant) {
  stored.magic = Stored::own_magic;
  stored.version = record_version;
  tenant.copy(stored.tenant.data(), stored.tenant.size());
  stored.checksum = checksum_of(stored);
  return std::bit_cast<Block>(stored);
}

template <class Stored>
std::optional<Stored> unseal(std::span<const std::byte> bytes) {
  // Later versions only append, so these bytes mean the same in all of them.
  if (bytes.size() < record_bytes) return std::nullopt;
  Stored stored{};
  std::memcpy(&stored, bytes.data(), record_bytes);
  const bool is_intact = stored.magic == Stored::own_magic && stored.version >= 1 &&
                         stored.checksum == checksum_of(stored);
  return is_intact ? std::optional(stored) : std::nullopt;
}

std::uint64_t store_rate(double bytes_per_ns) {
  return static_cast<std::uint64_t>(std::llround(bytes_per_ns * 1_s));
}
double load_rate(std::uint64_t bytes_per_second) {
  return std::min(static_cast<double>(bytes_per_second) / 1_s, max_stored_bytes_per_ns);
}

std::uint32_t bounded_ns(std::int64_t duration_ns) {
  return static_cast<std::uint32_t>(std::clamp<std::int64_t>(duration_ns, 0, 1_s));
}

std::uint32_t store_weight(double weight) {
  return static_cast<std::uint32_t>(std::lround(weight * weight_scale));
}
double load_weight(std::uint32_t thousandths) {
  return std::clamp(thousandths / weight_scale, min_weight, max_weight);
}

std::uint8_t store_mode(Mode mode) {
  return static_cast<std::uint8_t>(std::ranges::find(stored_modes, mode) - stored_modes.begin());
}
std::optional<Mode> load_mode(std::uint8_t number) {
  return number < stored_modes.size() ? std::optional(stored_modes[number]) : std::nullopt;
}

// A value from a later version counts as the first.
template <class Enumeration>
Enumeration load_up_to(Enumeration last, std::uint8_t number) {
  return static_cast<Enumeration>(number <= static_cast<std::uint8_t>(last) ? number : 0);
}

std::string load_name(std::span<const char> padded) {
  return {padded.begin(), std::ranges::find(padded, '\0')};
}

void load_annex(std::span<const std::byte> bytes, Record& record) {
  StoredAnnex annex{};
  if (bytes.size() >= sizeof annex) std::memcpy(&annex, bytes.data(), sizeof annex);
  if (annex.checksum != checksum_of(annex)) return;
  record.release = load_name(annex.release);
  for (std::int64_t& delay_ns : annex.delays_ns) delay_ns = std::clamp(delay_ns, 0_s, 3600_s);
  record.delay = {annex.delays_ns[0], annex.delays_ns[1], annex.delays_ns[2]};
  record.rate_cap_is_locked = annex.rate_cap_is_locked != 0;
  record.unpaced_qps = annex.unpaced_qps;
}

void load_holder(std::span<const std::byte> bytes, HeldBy& held_by) {
  StoredHolder holder{};
  if (bytes.size() >= sizeof(StoredAnnex) + sizeof holder)
    std::memcpy(&holder, &bytes[sizeof(StoredAnnex)], sizeof holder);
  if (holder.checksum != checksum_of(holder)) return;
  held_by.congestion = load_up_to(Congestion::foreign, holder.congestion);
  held_by.peer.bytes = holder.peer;
  held_by.queue_ns = bounded_ns(holder.queue_ns);
}

}  // namespace

std::string text_of(const PeerId& peer) {
  const auto address = std::bit_cast<in6_addr>(peer.bytes);
  const auto lid = static_cast<std::uint16_t>(peer.bytes[14] << 8U | peer.bytes[15]);
  if (peer == PeerId(lid)) return "LID " + std::to_string(lid);
  const bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&address);
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &peer.bytes[is_ipv4 ? 12 : 0], text.data(),
                   text.size());
}

Block encode(const Record& record) {
  const Presence& presence = record.presence;
  StoredRecord stored{
      .tenant_class = static_cast<std::uint8_t>(presence.tenant_class),
      .mode = store_mode(record.mode),
      .written_ns = record.written_ns,
      .tenant_id = presence.tenant_id,
      .weight_thousandths = store_weight(presence.weight),
      .pid = record.pid,
      .cap_bytes_per_second = store_rate(record.rate_cap_bytes_per_ns),
      .latency_target_ns = bounded_ns(presence.latency_target_ns),
      .running_qps = record.running_qps,
      .paused_qps = record.paused_qps,
      .qp_class = static_cast<std::uint8_t>(presence.qp_class),
      .weight_is_locked = static_cast<std::uint8_t>(record.weight_is_locked),
      .mode_is_locked = static_cast<std::uint8_t>(record.mode_is_locked),
      .flags = static_cast<std::uint8_t>((presence.has_not_asked ? has_not_asked_flag : 0) |
                                         (presence.never_reads ? never_reads_flag : 0)),
  };
  for (const Direction direction : directions) {
    const Load& load = presence.load[direction];
    const Record::Status& status = record.status[direction];
    stored.load[static_cast<std::size_t>(direction)] = {
        .bytes_per_second = store_rate(load.bytes_per_ns),
        .unmanaged_bytes_per_second = store_rate(status.unmanaged_bytes_per_ns),
        .base_delay_ns = bounded_ns(load.base_delay_ns),
        .added_delay_ns = bounded_ns(status.added_delay_ns),
        .bulk = static_cast<std::uint8_t>(load.bulk),
        .hungry = static_cast<std::uint8_t>(load.hungry),
        .capped = static_cast<std::uint8_t>(load.capped),
        .regime = static_cast<std::uint8_t>(status.regime),
    };
  }
  record.device.copy(stored.device.data(), stored.device.size());
  return seal(stored, record.tenant);
}

AnnexedBlock encode_with_annex(const Record& record) {
  StoredAnnex annex{
      .delays_ns = {record.delay.mean_ns, record.delay.most_ns, record.delay.least_ns},
      .rate_cap_is_locked = static_cast<std::uint8_t>(record.rate_cap_is_locked),
      .unpaced_qps = record.unpaced_qps};
  record.release.copy(annex.release.data(), annex.release.size());
  annex.checksum = checksum_of(annex);
  StoredHolder holder{.peer = record.held_by.peer.bytes,
                      .queue_ns = bounded_ns(record.held_by.queue_ns),
                      .congestion = static_cast<std::uint8_t>(record.held_by.congestion)};
  holder.checksum = checksum_of(holder);
  struct All {
    Block block;
    StoredAnnex annex;
    StoredHolder holder;
  };
  return std::bit_cast<AnnexedBlock>(All{encode(record), annex, holder});
}

std::optional<Record> decode(std::span<const std::byte> bytes) {
  const auto stored = unseal<StoredRecord>(bytes);
  if (!stored) return std::nullopt;
  Record record{
      .presence = {.tenant_id = stored->tenant_id,
                   .weight = load_weight(stored->weight_thousandths),
                   .tenant_class = load_up_to(TenantClass::bulk, stored->tenant_class),
                   .qp_class = load_up_to(TenantClass::rate, stored->qp_class),
                   .latency_target_ns = bounded_ns(stored->latency_target_ns),
                   .has_not_asked = (stored->flags & has_not_asked_flag) != 0,
                   .never_reads = (stored->flags & never_reads_flag) != 0},
      .mode = load_mode(stored->mode).value_or(Mode::automatic),
      .written_ns = stored->written_ns,
      .pid = stored->pid,
      .tenant = load_name(stored->tenant),
      .device = load_name(stored->device),
      .rate_cap_bytes_per_ns = load_rate(stored->cap_bytes_per_second),
      .weight_is_locked = stored->weight_is_locked != 0,
      .mode_is_locked = stored->mode_is_locked != 0,
      .running_qps = stored->running_qps,
      .paused_qps = stored->paused_qps,
  };
  for (const Direction direction : directions) {
    const StoredLoad& load = stored->load[static_cast<std::size_t>(direction)];
    record.presence.load[direction] = {.bulk = load.bulk != 0,
                                       .hungry = load.hungry != 0,
                                       .bytes_per_ns = load_rate(load.bytes_per_second),
                                       .base_delay_ns = bounded_ns(load.base_delay_ns),
                                       .capped = load.capped != 0};
    record.status[direction] = {
        .regime = load_up_to(Regime::bypass, load.regime),
        .unmanaged_bytes_per_ns = load_rate(load.unmanaged_bytes_per_second),
        .added_delay_ns = bounded_ns(load.added_delay_ns)};
  }
  load_annex(bytes.subspan(record_bytes), record);
  load_holder(bytes.subspan(record_bytes), record.held_by);
  return record;
}

Block encode(const Order& order) {
  return seal(
      StoredOrder{.is_for_host = static_cast<std::uint8_t>(!order.tenant_id),
                  .mode = order.mode ? store_mode(*order.mode) : no_mode,
                  .written_ns = order.written_ns,
                  .tenant_id = order.tenant_id.value_or(0),
                  .weight_thousandths = store_weight(order.weight.value_or(0)),
                  .has_cap = order.rate_cap_bytes_per_ns ? 1U : 0U,
                  .cap_bytes_per_second = store_rate(order.rate_cap_bytes_per_ns.value_or(0))},
      order.tenant);
}

std::optional<Order> decode_order(std::span<const std::byte> bytes) {
  const auto stored = unseal<StoredOrder>(bytes);
  if (!stored) return std::nullopt;
  Order order{.mode = load_mode(stored->mode),
              .written_ns = stored->written_ns,
              .tenant = load_name(stored->tenant)};
  if (stored->is_for_host == 0) order.tenant_id = stored->tenant_id;
  if (stored->weight_thousandths > 0) order.weight = load_weight(stored->weight_thousandths);
  if (stored->has_cap != 0) {
    const double cap = load_rate(stored->cap_bytes_per_second);
    order.rate_cap_bytes_per_ns = cap > 0 ? std::max(cap, min_rate_cap_bytes_per_ns) : 0;
  }
  return order;
}

}  // namespace perf_shim
