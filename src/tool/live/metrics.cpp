// The Prometheus text format. Processes come and go, so every metric is a gauge.
#include <fmt/core.h>

#include "actions.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::cli {
namespace {

std::string metric_label(std::string_view name, std::string_view value) {
  std::string text = std::string(name) + "=\"";
  for (const char character : printable(value)) {
    if (character == '"' || character == '\\') text += '\\';
    text += character;
  }
  return text + '"';
}

double in_seconds(std::int64_t duration_ns) { return static_cast<double>(duration_ns) / 1_s; }

class Exposition {
 public:
  explicit Exposition(const Survey& host) : tenants_(tenants_of(host)) {}

  void add(std::string_view name, std::string_view help, double value) {
    begin(name, help);
    text_ += fmt::format("perf_shim_{} {}\n", name, value);
  }

  void add_info() {
    begin("tenant_info", "A tenant that is sending, with its device, class and mode.");
    for (const TenantLoad& tenant : tenants_) {
      sample("tenant_info", tenant,
             ',' + metric_label("device", tenant.device) + ',' +
                 metric_label("class", tenant.classes) + ',' +
                 metric_label("mode", name_of(tenant.mode)),
             1);
    }
  }

  void add_per_tenant(std::string_view name, std::string_view help, auto value_of) {
    begin(name, help);
    for (const TenantLoad& tenant : tenants_) {
      sample(name, tenant, "", static_cast<double>(value_of(tenant)));
    }
  }

  void add_per_direction(std::string_view name, std::string_view help, auto value_of) {
    begin(name, help);
    for (const TenantLoad& tenant : tenants_) {
      for (const Direction direction : directions) {
        sample(name, tenant, ',' + metric_label("direction", name_of(direction)),
               value_of(tenant.status[direction]));
      }
    }
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void begin(std::string_view name, std::string_view help) {
    text_ += fmt::format("# HELP perf_shim_{0} {1}\n# TYPE perf_shim_{0} gauge\n", name, help);
  }

  // Names may repeat, so the ID keeps series apart.
  void sample(std::string_view name, const TenantLoad& tenant, std::string_view more_labels,
              double value) {
    text_ += fmt::format("perf_shim_{}{{{},{},id=\"{}\",uid=\"{}\"{}}} {}\n", name,
                         metric_label("port", tenant.port), metric_label("tenant", tenant.name),
                         id_text(tenant.id), tenant.owner, more_labels, value);
  }

  std::vector<TenantLoad> tenants_;
  std::string text_;
};

}  // namespace

std::string metrics_text(const Survey& host) {
  using Status = TenantLoad::Status;
  Exposition page(host);
  page.add("host_switched_off", "1 while root has set the whole host to off or observe.",
           host.is_switched_off() ? 1 : 0);
  page.add_info();
  page.add_per_tenant("tenant_processes", "The tenant's processes that are sending.",
                      [](const TenantLoad& tenant) { return tenant.pids.size(); });
  page.add_per_tenant("tenant_weight", "The tenant's relative share.",
                      [](const TenantLoad& tenant) { return tenant.weight; });
  page.add_per_tenant("tenant_cap_bytes_per_second", "The tenant's rate cap, or 0 for none.",
                      [](const TenantLoad& tenant) { return tenant.rate_cap_bytes_per_ns * 1_s; });
  page.add_per_tenant(
      "tenant_latency_target_seconds",
      "The added delay that the tenant accepts, or 0 for the default.",
      [](const TenantLoad& tenant) { return in_seconds(tenant.latency_target_ns); });
  page.add_per_tenant("tenant_running_qps", "Active QPs that are not waiting for a turn.",
                      [](const TenantLoad& tenant) { return tenant.running_qps; });
  page.add_per_tenant("tenant_paused_qps", "QPs that are waiting for a turn.",
                      [](const TenantLoad& tenant) { return tenant.paused_qps; });
  page.add_per_direction("tenant_bytes_per_second", "The tenant's rate.",
                         [](const Status& status) { return status.bytes_per_ns * 1_s; });
  page.add_per_direction("tenant_unmanaged_bytes_per_second",
                         "The part of the rate that the shim counts but cannot schedule.",
                         [](const Status& status) { return status.unmanaged_bytes_per_ns * 1_s; });
  page.add_per_direction("tenant_added_delay_seconds",
                         "Completion delay above that of an idle port.",
                         [](const Status& status) { return in_seconds(status.added_delay_ns); });
  return page.text();
}

}  // namespace perf_shim::cli
