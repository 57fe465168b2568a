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
#include "perf_shim/host/neighbourhood.hpp"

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
  return text;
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
    tenant.pids.push_back(record.pid);
    tenant.running_qps += record.running_qps;
    tenant.paused_qps += record.paused_qps;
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

// Small requests are not timed, but they meet the queue that the port's other senders measure. The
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
    if (status.added_delay_ns == 0 && status.bytes_per_ns > 0)
      status.added_delay_ns = least_ns[tenant.port];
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
  std::ranges::sort(host.processes, {}, [](const auto& process) { return process.record.pid; });
  std::ranges::sort(host.orders, {}, [](const auto& each) { return each.order.written_ns; });
  return host;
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
  std::ranges::stable_sort(tenants, {},
                           [](const auto& each) { return std::tie(each.port, each.name); });
  return tenants;
}

std::string valid_text(const std::string& bytes) {
  using nlohmann::json;
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace perf_shim::cli
