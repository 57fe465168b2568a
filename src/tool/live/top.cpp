#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "actions.hpp"
#include "perf_shim/log/warning.hpp"
#include "tool/ab/format.hpp"
#include "tool/ab/table.hpp"
#include "tool/json_text.hpp"

namespace perf_shim::cli {
namespace {

constexpr int top_format_version = 1;

double in_gbps(double bytes_per_ns) { return bytes_per_ns * 8; }
double in_us(std::int64_t duration_ns) { return static_cast<double>(duration_ns) / 1_us; }
std::string figure_or_dash(double value) { return value > 0 ? format_figure(value) : "-"; }

Table::Row row_of(const TenantLoad& tenant) {
  const auto& [out, in] = tenant.status.values;
  return {tenant.port,
          tenant.device,
          tenant.name,
          tenant.classes,
          std::string(name_of(tenant.mode)),
          std::string(name_of(std::max(out.regime, in.regime))),
          std::to_string(tenant.owner),
          std::to_string(tenant.pids.size()),
          fmt::format("{:g}", tenant.weight),
          figure_or_dash(in_gbps(tenant.rate_cap_bytes_per_ns)),
          format_figure(in_gbps(out.bytes_per_ns)),
          format_figure(in_gbps(in.bytes_per_ns)),
          figure_or_dash(in_gbps(out.unmanaged_bytes_per_ns + in.unmanaged_bytes_per_ns)),
          figure_or_dash(in_us(std::max(out.added_delay_ns, in.added_delay_ns))),
          std::to_string(tenant.running_qps),
          std::to_string(tenant.paused_qps),
          figure_or_dash(in_us(tenant.delay.mean_ns))};
}

// The port's own counters, and the part of them that no tenant accounts for.
std::vector<Table::Row> rows_of(const PortLoad& load) {
  const auto row = [&](const char* name, std::string processes, double PortLoad::Flow::*rate) {
    Table::Row cells{
        load.port.key, load.port.device, name, "", "", "", "", std::move(processes), "", ""};
    for (const PortLoad::Flow& flow : load.flows.values)
      cells.push_back(load.port.counted_bytes ? format_figure(in_gbps(flow.*rate)) : "-");
    return cells;
  };
  std::vector<Table::Row> rows{
      row("(unseen)", std::to_string(load.strangers.size()), &PortLoad::Flow::unseen_bytes_per_ns)};
  if (load.port.counted_bytes)
    rows.push_back(row("(whole port)", "", &PortLoad::Flow::bytes_per_ns));
  return rows;
}

Table table_of(const std::vector<TenantLoad>& tenants, const std::vector<PortLoad>& ports) {
  std::map<std::string, std::vector<Table::Row>> groups;  // by port
  for (const TenantLoad& tenant : tenants) groups[tenant.port].push_back(row_of(tenant));
  for (const PortLoad& load : ports) {
    const auto& [out, in] = load.flows.values;
    const bool is_in_use = out.bytes_per_ns + in.bytes_per_ns > 0 || groups.contains(load.port.key);
    if (load.strangers.empty() && !(is_in_use && load.port.counted_bytes)) continue;
    std::ranges::move(rows_of(load), std::back_inserter(groups[load.port.key]));
  }
  Table table{.headings = {"port", "device", "tenant", "class", "mode", "regime", "uid", "procs",
                           "weight", "cap", "out Gb/s", "in Gb/s", "unmanaged", "added us",
                           "running", "paused", "delay us"},
              .label_columns = 6};
  for (auto& [port, rows] : groups) table.groups.push_back(std::move(rows));
  return table;
}

nlohmann::ordered_json json_of(const PortLoad& load) {
  nlohmann::ordered_json entry{{"port", load.port.key},
                               {"device", load.port.device},
                               {"link_gbps", in_gbps(load.port.link_bytes_per_ns)}};
  for (const Direction direction : directions) {
    const PortLoad::Flow& flow = load.flows[direction];
    nlohmann::ordered_json& rates = entry[std::string(name_of(direction))];
    if (!load.port.counted_bytes) continue;
    rates = {{"gbps", in_gbps(flow.bytes_per_ns)},
             {"unseen_gbps", in_gbps(flow.unseen_bytes_per_ns)}};
  }
  auto& processes = entry["unseen_processes"] = nlohmann::ordered_json::array();
  for (const Stranger& each : load.strangers) {
    processes.push_back({{"pid", each.pid},
                         {"uid", each.owner},
                         {"command", valid_text(each.command)},
                         {"reason", each.reason}});
  }
  return entry;
}

nlohmann::ordered_json json_of(const TenantLoad& tenant) {
  nlohmann::ordered_json entry{{"port", tenant.port},
                               {"device", tenant.device},
                               {"tenant", tenant.name},
                               {"id", id_text(tenant.id)},
                               {"uid", tenant.owner},
                               {"pids", tenant.pids},
                               {"class", tenant.classes},
                               {"mode", name_of(tenant.mode)},
                               {"weight", tenant.weight},
                               {"cap_gbps", in_gbps(tenant.rate_cap_bytes_per_ns)},
                               {"latency_target_us", in_us(tenant.latency_target_ns)},
                               {"running_qps", tenant.running_qps},
                               {"paused_qps", tenant.paused_qps},
                               {"unpaced_qps", tenant.unpaced_qps},
                               {"delay_us", in_us(tenant.delay.mean_ns)},
                               {"worst_delay_us", in_us(tenant.delay.most_ns)},
                               {"held_by", nullptr}};
  if (const HeldBy& held = tenant.held_by; held.congestion != Congestion::none)
    entry["held_by"] = {{"peer", text_of(held.peer)},
                        {"queue", name_of(held.congestion)},
                        {"queue_us", in_us(held.queue_ns)}};
  for (const Direction direction : directions) {
    const TenantLoad::Status& status = tenant.status[direction];
    entry[std::string(name_of(direction))] = {
        {"regime", name_of(status.regime)},
        {"gbps", in_gbps(status.bytes_per_ns)},
        {"unmanaged_gbps", in_gbps(status.unmanaged_bytes_per_ns)},
        {"added_delay_us", in_us(status.added_delay_ns)}};
  }
  return entry;
}

}  // namespace

void print_top(std::ostream& out, const Survey& host) {
  const std::vector<TenantLoad> tenants = tenants_of(host);
  if (tenants.empty()) out << "No tenant is sending.\n";
  if (const Table table = table_of(tenants, host.ports); !table.groups.empty())
    print_table(out, table);
  const char* separator = "\n";
  for (const TenantLoad& tenant : tenants) {
    const auto& [congestion, peer, queue_ns] = tenant.held_by;
    if (congestion == Congestion::none) continue;
    constexpr std::array phrases{"", "is held back by a queue at",
                                 "is held back by a queue on a path to",
                                 "no longer heeds others' queue at"};
    out << std::exchange(separator, "")
        << printable(fmt::format("{} on {} {} {} ({} us)", tenant.name, tenant.device,
                                 phrases[static_cast<std::size_t>(congestion)], text_of(peer),
                                 format_figure(in_us(queue_ns))))
        << '\n';
  }
  for (const PortLoad& load : host.ports) {
    for (const Stranger& each : load.strangers) {
      out << std::exchange(separator, "")
          << printable(fmt::format("Unseen on {}: {} (pid {}, uid {}), {}", load.port.device,
                                   valid_text(each.command), each.pid, each.owner, each.reason))
          << '\n';
    }
  }
  for (const SignedOrder& each : host.orders) {
    const Order& order = each.order;
    out << std::exchange(separator, "") << "Set by uid " << each.author << " for "
        << (order.tenant_id ? "tenant " + printable(valid_text(order.tenant)) : "the host") << ':';
    if (order.weight) out << " weight " << *order.weight;
    if (order.mode) out << " mode " << name_of(*order.mode);
    if (order.rate_cap_bytes_per_ns)
      out << " rate cap " << rate_cap_text(*order.rate_cap_bytes_per_ns);
    out << '\n';
  }
}

void print_top_json(std::ostream& out, const Survey& host) {
  using Json = nlohmann::ordered_json;
  Json all{{"version", top_format_version},
           {"tenants", Json::array()},
           {"orders", Json::array()},
           {"ports", Json::array()}};
  for (const PortLoad& port : host.ports) all["ports"].push_back(json_of(port));
  for (const TenantLoad& tenant : tenants_of(host)) all["tenants"].push_back(json_of(tenant));
  for (const SignedOrder& each : host.orders) {
    const Order& order = each.order;
    const std::optional<double>& cap = order.rate_cap_bytes_per_ns;
    all["orders"].push_back({{"tenant", order.tenant_id ? Json(valid_text(order.tenant)) : Json()},
                             {"id", order.tenant_id ? Json(id_text(*order.tenant_id)) : Json()},
                             {"uid", each.author},
                             {"weight", order.weight ? Json(*order.weight) : Json()},
                             {"mode", order.mode ? Json(name_of(*order.mode)) : Json()},
                             {"cap_gbps", cap ? Json(in_gbps(*cap)) : Json()}});
  }
  out << json_text(all) << '\n';
}

}  // namespace perf_shim::cli
