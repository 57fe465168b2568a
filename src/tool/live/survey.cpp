#include "survey.hpp"

#include <algorithm>
#include <cerrno>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <tuple>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/host/board.hpp"
#include "perf_shim/host/listing.hpp"

namespace perf_shim::cli {
namespace {

using Members = std::vector<const Survey::Process*>;

std::string classes_of(const Members& members) {
  std::set<TenantClass, std::greater<>> classes;
  for (const Survey::Process* member : members) {
    classes.insert({member->record.presence.tenant_class, member->record.presence.qp_class});
  }
  std::string text;
  for (const TenantClass each : classes) {
    if (text.empty()) {
      text = name_of(each);
    } else if (each != TenantClass::idle) {
      text.append("+").append(name_of(each));
    }
  }
  const bool has_unpaced =
      std::ranges::any_of(members, [](auto* member) { return member->record.unpaced_qps > 0; });
  if (!has_unpaced) return text;
  return text == name_of(TenantClass::idle) ? "unpaced" : text + "+unpaced";
}

TenantLoad sum_of(const Members& members) {
  const auto& [port, owner, first] = *members.front();
  TenantLoad tenant{.port = valid_text(port),
                    .device = valid_text(first.device),
                    .id = first.presence.tenant_id,
                    .name = valid_text(first.tenant),
                    .owner = owner,
                    .classes = classes_of(members),
                    .mode = first.mode,
                    .rate_cap_bytes_per_ns = first.rate_cap_bytes_per_ns,
                    .latency_target_ns = first.presence.latency_target_ns};
  for (const Survey::Process* member : members) {
    const Record& record = member->record;
    tenant.weight = std::max(tenant.weight, record.presence.weight);
    if (record.delay.mean_ns > tenant.delay.mean_ns) tenant.delay = record.delay;
    tenant.pids.push_back(record.pid);
    tenant.running_qps += record.running_qps;
    tenant.paused_qps += record.paused_qps;
    tenant.unpaced_qps += record.unpaced_qps;
    tenant.held_by.take_worse(record.held_by);
    for (const Direction direction : directions) {
      TenantLoad::Status& sum = tenant.status[direction];
      const Record::Status& status = record.status[direction];
      sum.regime = std::max(sum.regime, status.regime);
      sum.bytes_per_ns += record.presence.load[direction].bytes_per_ns;
      sum.unmanaged_bytes_per_ns += status.unmanaged_bytes_per_ns;
      sum.added_delay_ns = std::max(sum.added_delay_ns, status.added_delay_ns);
    }
  }
  return tenant;
}

// Small requests that are not timed meet the queue that the port's other senders measure. The
// least of those figures has the least of its sender's own backlog in it.
void lend_delays(std::vector<TenantLoad>& tenants, Direction direction) {
  std::map<std::string, std::int64_t> least_ns;  // by port
  for (const TenantLoad& tenant : tenants) {
    const std::int64_t delay_ns = tenant.status[direction].added_delay_ns;
    std::int64_t& least = least_ns[tenant.port];
    if (delay_ns > 0 && (least == 0 || delay_ns < least)) least = delay_ns;
  }
  for (TenantLoad& tenant : tenants) {
    TenantLoad::Status& status = tenant.status[direction];
    if (tenant.delay.mean_ns == 0 && status.added_delay_ns == 0 && status.bytes_per_ns > 0)
      status.added_delay_ns = least_ns[tenant.port];
  }
}

// A process that starts beside a sender whom nobody holds back may never see the port idle, and
// then takes the queue for its idle delay. No round trip within a data centre is as long as this.
void doubt_idle_delays(std::vector<TenantLoad>& tenants, const std::vector<PortLoad>& ports) {
  constexpr std::int64_t longest_idle_ns = 100_us;
  std::map<std::string, double> free_bytes_per_ns;  // by port
  for (const PortLoad& load : ports)
    free_bytes_per_ns[load.port.key] = load.flows[Direction::outbound].unseen_bytes_per_ns;
  for (const TenantLoad& tenant : tenants) {
    if (is_passive(tenant.mode) && tenant.classes.starts_with("bulk"))
      free_bytes_per_ns[tenant.port] += tenant.status[Direction::outbound].bytes_per_ns;
  }
  for (TenantLoad& tenant : tenants) {
    auto& [outbound, inbound] = tenant.status.values;
    if (free_bytes_per_ns[tenant.port] <= 10 * (outbound.bytes_per_ns + inbound.bytes_per_ns))
      continue;
    TenantLoad::Status& busier = inbound.bytes_per_ns > outbound.bytes_per_ns ? inbound : outbound;
    busier.added_delay_ns = std::max(busier.added_delay_ns, tenant.delay.mean_ns - longest_idle_ns);
  }
}

void read_totals(const std::string& directory, Survey& host) {
  Listing listing(directory + '/' + std::string(totals_folder));
  for (std::string name(listing.next()); !name.empty(); name = listing.next()) {
    Block bytes;
    struct stat status {};
    std::optional<Totals> totals;
    // A read may overlap a write, and a counter must not dip.
    for (int tries = 0; tries < 8 && !totals; ++tries)
      totals = decode_totals(listing.read(name, bytes, &status));
    const std::string port_and_user = name.substr(0, name.rfind('.'));
    if (totals)
      host.totals[{port_and_user.substr(0, port_and_user.rfind('.')), status.st_uid}] += *totals;
  }
}

}  // namespace

bool Survey::is_switched_off() const {
  return std::ranges::any_of(orders, [](const SignedOrder& each) { return !each.order.tenant_id; });
}

Survey survey(const std::string& directory) {
  Survey host;
  Listing listing(directory);
  for (std::string name(listing.next()); !name.empty(); name = listing.next()) {
    if (name.starts_with('.')) continue;
    if (name.starts_with(order_file_prefix)) {
      const auto order = listing.order(name);
      // No process reads it under another name, or obeys an ordinary user's order for the host.
      if (order && name.starts_with(order_prefix_for(order->order.tenant_id)) &&
          (order->order.tenant_id || order->author == root_uid)) {
        host.orders.push_back({*order, name});
      }
      continue;
    }
    std::optional<Record> record = listing.record(name);
    if (!record) record = listing.record(name);  // the first read may have overlapped a write
    const auto status = listing.status(name);
    if (record && status && Board::is_live(*record, wall_clock_ns())) {
      host.processes.push_back({name.substr(0, name.rfind('.')), status->st_uid, *record});
    }
  }
  if (listing.error() != 0 && listing.error() != ENOENT) {
    throw std::runtime_error("cannot read the board directory " + directory + ": " +
                             error_text(listing.error()));
  }
  read_totals(directory, host);
  std::ranges::sort(host.processes, {}, [](const auto& process) { return process.record.pid; });
  std::ranges::sort(host.orders, {}, [](const auto& each) { return each.order.written_ns; });
  return host;
}

void clear_dead_records(const std::string& directory) {
  Listing listing(directory);
  for (std::string name(listing.next()); !name.empty(); name = listing.next()) {
    // The directory may be the wrong one, so nothing goes that is not surely ours.
    if (!is_record_name(name)) continue;
    const std::int64_t since_ns = wall_clock_ns() - Board::record_lifetime_ns;
    listing.clear_away(name, listing.record(name), since_ns);
  }
}

std::vector<TenantLoad> tenants_of(const Survey& host) {
  std::map<std::tuple<std::string, std::uint64_t, uid_t>, Members> groups;
  for (const Survey::Process& process : host.processes) {
    groups[{valid_text(process.port), process.record.presence.tenant_id, process.owner}].push_back(
        &process);
  }
  std::vector<TenantLoad> tenants;
  tenants.reserve(groups.size());
  for (const auto& [key, members] : groups) tenants.push_back(sum_of(members));
  for (const Direction direction : directions) lend_delays(tenants, direction);
  doubt_idle_delays(tenants, host.ports);
  std::ranges::stable_sort(tenants, {},
                           [](const auto& each) { return std::tie(each.port, each.name); });
  return tenants;
}

std::string valid_text(const std::string& bytes) {
  using nlohmann::json;
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace perf_shim::cli
