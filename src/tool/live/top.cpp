#include <fmt/core.h>

#include <algorithm>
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
          std::to_string(tenant.paused_qps)};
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
                               {"paused_qps", tenant.paused_qps}};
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
  Table table{
      .headings = {"port", "device", "tenant", "class", "mode", "regime", "uid", "procs", "weight",
                   "cap", "out Gb/s", "in Gb/s", "unmanaged", "added us", "running", "paused"},
      .label_columns = 6};
  for (const TenantLoad& tenant : tenants_of(host)) {
    if (table.groups.empty() || table.groups.back()[0][0] != tenant.port)
      table.groups.emplace_back();
    table.groups.back().push_back(row_of(tenant));
  }
  if (table.groups.empty()) {
    out << "No tenant is sending.\n";
  } else {
    print_table(out, table);
  }
  const char* separator = "\n";
  for (const SignedOrder& each : host.orders) {
    const Order& order = each.order;
    out << std::exchange(separator, "") << "Set by uid " << each.author << " for "
        << (order.tenant_id ? "tenant " + printable(valid_text(order.tenant)) : "the host") << ':';
    if (order.weight) out << " weight " << *order.weight;
    if (order.mode) out << " mode " << name_of(*order.mode);
    out << '\n';
  }
}

void print_top_json(std::ostream& out, const Survey& host) {
  using Json = nlohmann::ordered_json;
  Json all{{"version", top_format_version}, {"tenants", Json::array()}, {"orders", Json::array()}};
  for (const TenantLoad& tenant : tenants_of(host)) all["tenants"].push_back(json_of(tenant));
  for (const SignedOrder& each : host.orders) {
    const Order& order = each.order;
    all["orders"].push_back({{"tenant", order.tenant_id ? Json(valid_text(order.tenant)) : Json()},
                             {"id", order.tenant_id ? Json(id_text(*order.tenant_id)) : Json()},
                             {"uid", each.author},
                             {"weight", order.weight ? Json(*order.weight) : Json()},
                             {"mode", order.mode ? Json(name_of(*order.mode)) : Json()}});
  }
  out << json_text(all) << '\n';
}

}  // namespace perf_shim::cli
