// Leaves an order on the board. The checks here only explain a refusal: it is each process that
// decides whom to obey, in host/orders.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "actions.hpp"
#include "perf_shim/base/clock.hpp"
#include "perf_shim/base/hash.hpp"
#include "perf_shim/host/board.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::cli {
namespace {

constexpr std::int64_t obedience_timeout_ns = 5_s;

std::string quoted_name(const std::string& name) { return '"' + valid_text(name) + '"'; }

// Returns an order for that tenant, which asks for nothing yet.
Order address_to(const std::string& wanted, const Survey& host) {
  const std::uint64_t hash = stable_hash(std::as_bytes(std::span(wanted)));
  std::map<std::uint64_t, std::string> found;
  const auto consider = [&](std::uint64_t id, const std::string& name) {
    if (id == hash || name == wanted || id_text(id) == wanted) found.emplace(id, name);
  };
  for (const auto& process : host.processes) {
    consider(process.record.presence.tenant_id, process.record.tenant);
  }
  if (found.empty()) {
    for (const SignedOrder& each : host.orders) {
      if (each.order.tenant_id) consider(*each.order.tenant_id, each.order.tenant);
    }
  }
  if (found.empty()) {
    throw std::runtime_error("no tenant " + quoted_name(wanted) +
                             " is sending (see perf-shim top)");
  }
  if (found.size() > 1) {
    std::string ids;
    for (const auto& [id, name] : found) ids += ' ' + id_text(id);
    throw std::runtime_error("several tenants are called " + quoted_name(wanted) +
                             "; give one of these IDs (see perf-shim top --json):" + ids);
  }
  return {.tenant_id = found.begin()->first, .tenant = found.begin()->second};
}

bool is_addressed(const Survey::Process& process, const Order& order, uid_t user) {
  return (!order.tenant_id || order.tenant_id == process.record.presence.tenant_id) &&
         (user == root_uid || user == process.owner);
}

void check_rights_of_user(const Survey& host, const Order& order, const Change& change,
                          uid_t user) {
  if (!order.tenant_id) throw std::runtime_error("only root can switch the whole host");
  const std::string tenant = "tenant " + quoted_name(order.tenant);
  const auto refuse_if = [&](bool is_fixed, const char* setting, const char* how) {
    if (!is_fixed) return;
    throw std::runtime_error(
        fmt::format("the {} of {} {}; only root can change it", setting, tenant, how));
  };
  const auto refuse_fixed = [&](bool weight, bool mode, bool cap, const char* how) {
    refuse_if(change.weight && weight, "weight", how);
    refuse_if(change.mode && mode, "mode", how);
    refuse_if(change.rate_cap_bytes_per_ns && cap, "rate cap", how);
  };
  bool is_own = false;
  for (const Survey::Process& process : host.processes) {
    if (!is_addressed(process, order, user)) continue;
    is_own = true;
    const Record& record = process.record;
    refuse_fixed(record.weight_is_locked, record.mode_is_locked, record.rate_cap_is_locked,
                 "is locked");
  }
  for (const SignedOrder& each : host.orders) {
    is_own |= each.author == user && each.order.tenant_id == order.tenant_id;
  }
  if (!is_own) {
    throw std::runtime_error(tenant +
                             " belongs to another user; only its owner or root can change it");
  }
  for (const SignedOrder& each : host.orders) {
    if (each.author != root_uid || each.order.tenant_id != order.tenant_id) continue;
    const std::optional<double>& cap = each.order.rate_cap_bytes_per_ns;
    refuse_fixed(each.order.weight.has_value(), each.order.mode.has_value(), cap.has_value(),
                 "was set by root");
    refuse_if(cap > 0 && change.mode && is_passive(*change.mode), "rate cap",
              "was set by root, and that mode would lift it");
  }
}

// Takes the place of the user's earlier orders for the tenant. Root's reset withdraws everybody's.
void post(const std::string& directory, const Survey& host, Order order, const Change& change,
          uid_t user) {
  std::vector<std::string> outdated;
  for (const Survey::StandingOrder& each : host.orders) {
    if (each.order.tenant_id != order.tenant_id) continue;
    if (each.author == user || (change.resets && user == root_uid))
      outdated.push_back(each.file_name);
    if (each.author == user && !change.resets) {
      order.weight = each.order.weight;
      order.mode = each.order.mode;
      order.rate_cap_bytes_per_ns = each.order.rate_cap_bytes_per_ns;
    }
  }
  if (change.weight) order.weight = change.weight;
  if (change.mode) order.mode = change.mode;
  if (change.rate_cap_bytes_per_ns) order.rate_cap_bytes_per_ns = change.rate_cap_bytes_per_ns;
  if (order.weight || order.mode || order.rate_cap_bytes_per_ns) {
    checked(Board::create(directory) ? 0 : -1, ("cannot create " + directory).c_str());
    const Block bytes = encode(order);
    replace_file(directory + '/' + order_prefix_for(order.tenant_id) + id_text(random_id()),
                 {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
  for (const std::string& name : outdated) {
    const std::string path = fmt::format("{}/{}", directory, name);
    if (unlink(path.c_str()) != 0 && errno != ENOENT)
      checked(-1, ("cannot remove " + path).c_str());
  }
}

// Whether the process has read the board since the order, and does as all the orders say.
bool has_obeyed(const Survey::Process& process, const Survey& host, const Order& order) {
  const Record& record = process.record;
  const Settings current{.mode = record.mode,
                         .weight = record.presence.weight,
                         .rate_cap_bytes_per_ns = record.rate_cap_bytes_per_ns,
                         .weight_is_locked = record.weight_is_locked,
                         .mode_is_locked = record.mode_is_locked,
                         .rate_cap_is_locked = record.rate_cap_is_locked};
  const std::vector<SignedOrder> orders(host.orders.begin(), host.orders.end());
  const Rulings due = obey(orders, current, record.presence.tenant_id, process.owner);
  return record.written_ns > order.written_ns + Board::heartbeat_ns &&
         due.mode.value == current.mode && due.weight.value == current.weight &&
         (due.rate_cap_bytes_per_ns.value == current.rate_cap_bytes_per_ns ||
          record.release.empty());
}

void check_that_cap_is_known(const Survey& host, const Order& order, uid_t user) {
  const auto too_old = std::ranges::count_if(host.processes, [&](const Survey::Process& process) {
    return is_addressed(process, order, user) && process.record.release.empty();
  });
  if (too_old == 0) return;
  throw std::runtime_error(fmt::format(
      "the order stands, but {} of the processes run a release that cannot change its rate cap; "
      "try --weight",
      too_old));
}

void report_outcome(std::ostream& out, const Survey& host, const Order& order) {
  std::set<std::string> lines;
  for (const TenantLoad& tenant : tenants_of(host)) {
    if (order.tenant_id && order.tenant_id != tenant.id) continue;
    std::string cap;
    if (tenant.rate_cap_bytes_per_ns > 0) {
      cap = ", rate cap " + rate_cap_text(tenant.rate_cap_bytes_per_ns) +
            (is_passive(tenant.mode) ? ", which that mode does not apply" : "");
    }
    lines.insert(fmt::format("{}: weight {:g}, mode {}{}\n", printable(tenant.name), tenant.weight,
                             name_of(tenant.mode), cap));
  }
  for (const std::string& line : lines) out << line;
  if (host.is_switched_off()) {
    out << "The host is switched off, until root runs: perf-shim set --host --reset\n";
  } else if (!order.tenant_id) {
    out << "The host is switched on.\n";
  }
}

}  // namespace

void make_change(std::ostream& out, const std::string& directory, const Change& change) {
  const uid_t user = geteuid();
  // A scheduler's epilog runs this as root, who alone can remove what other users' jobs have left.
  const ScopeExit clean_up([&] { clear_dead_records(directory); });
  Survey host = survey(directory);
  Order order = change.tenant ? address_to(*change.tenant, host) : Order{};
  if (user != root_uid) check_rights_of_user(host, order, change, user);
  order.written_ns = wall_clock_ns();
  post(directory, host, order, change, user);

  std::ptrdiff_t laggards = 0;
  const auto all_have_obeyed = [&] {
    host = survey(directory);
    laggards = std::ranges::count_if(host.processes, [&](const Survey::Process& process) {
      return is_addressed(process, order, user) && !has_obeyed(process, host, order);
    });
    return laggards == 0;
  };
  if (!wait_until(all_have_obeyed, obedience_timeout_ns, 20_ms)) {
    throw std::runtime_error(fmt::format(
        "the order stands, but {} of the processes did not take it; in a user namespace, they may "
        "not know its author",
        laggards));
  }
  if (change.rate_cap_bytes_per_ns) check_that_cap_is_known(host, order, user);
  report_outcome(out, host, order);
}

}  // namespace perf_shim::cli
