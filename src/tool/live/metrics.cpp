// The Prometheus text format.
#include <fmt/core.h>

#include <map>

#include "actions.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::cli {
namespace {

// Each ends in a comma, so that they can be joined.
std::string metric_label(std::string_view name, std::string_view value) {
  std::string text = std::string(name) + "=\"";
  for (const char character : printable(valid_text(std::string(value)))) {
    if (character == '"' || character == '\\') text += '\\';
    text += character;
  }
  return text + "\",";
}

std::string uid_label(uid_t user) { return metric_label("uid", std::to_string(user)); }
double in_seconds(auto duration_ns) { return static_cast<double>(duration_ns) / 1_s; }

class Exposition {
 public:
  void add(const std::string& name, std::string_view help, const std::string& labels, auto value) {
    auto family = std::ranges::find(families_, name, &Family::name);
    if (family == families_.end()) family = families_.insert(family, {name, help});
    family->samples[labels] += static_cast<double>(value);
  }

  [[nodiscard]] std::string text() const {
    std::string text;
    for (const auto& [name, help, samples] : families_) {
      text += fmt::format("# HELP perf_shim_{0} {1}\n# TYPE perf_shim_{0} {2}\n", name, help,
                          name.ends_with("_total") ? "counter" : "gauge");
      for (const auto& [labels, value] : samples) {
        const std::string braced = '{' + labels.substr(0, labels.size() - 1) + '}';
        text += fmt::format("perf_shim_{}{} {}\n", name, labels.empty() ? "" : braced, value);
      }
    }
    return text;
  }

 private:
  struct Family {
    std::string name;
    std::string_view help;
    std::map<std::string, double> samples;  // by labels
  };

  std::vector<Family> families_;
};

void add_tenant(Exposition& page, const TenantLoad& tenant) {
  // Names may repeat, so the ID keeps series apart.
  const std::string labels = metric_label("port", tenant.port) +
                             metric_label("tenant", tenant.name) +
                             metric_label("id", id_text(tenant.id)) + uid_label(tenant.owner);
  page.add("tenant_info", "A tenant that is sending, with its device, class and mode.",
           labels + metric_label("device", tenant.device) + metric_label("class", tenant.classes) +
               metric_label("mode", name_of(tenant.mode)),
           1);
  page.add("tenant_processes", "The tenant's processes that are sending.", labels,
           tenant.pids.size());
  page.add("tenant_weight", "The tenant's relative share.", labels, tenant.weight);
  page.add("tenant_cap_bytes_per_second", "The tenant's rate cap, or 0 for none.", labels,
           tenant.rate_cap_bytes_per_ns * 1_s);
  page.add("tenant_latency_target_seconds",
           "The added delay that the tenant accepts, or 0 for the default.", labels,
           in_seconds(tenant.latency_target_ns));
  page.add("tenant_running_qps", "Active QPs that are not waiting for a turn.", labels,
           tenant.running_qps);
  page.add("tenant_paused_qps", "QPs that are waiting for a turn.", labels, tenant.paused_qps);
  page.add("tenant_unpaced_qps", "Connected QPs whose traffic the shim cannot see.", labels,
           tenant.unpaced_qps);
  if (const HeldBy& held = tenant.held_by; held.congestion != Congestion::none) {
    page.add("tenant_peer_queue_seconds",
             "The queue toward the peer that holds the tenant back most.",
             labels + metric_label("peer", text_of(held.peer)) +
                 metric_label("queue", name_of(held.congestion)),
             in_seconds(held.queue_ns));
  }
  if (tenant.delay.mean_ns > 0) {
    page.add("tenant_delay_seconds",
             "The mean time that the tenant's short requests have lately taken.", labels,
             in_seconds(tenant.delay.mean_ns));
    page.add("tenant_worst_delay_seconds", "The longest time among those samples.", labels,
             in_seconds(tenant.delay.most_ns));
  }
  for (const Direction direction : directions) {
    const TenantLoad::Status& status = tenant.status[direction];
    const std::string directed = labels + metric_label("direction", name_of(direction));
    page.add("tenant_bytes_per_second", "The tenant's rate.", directed, status.bytes_per_ns * 1_s);
    page.add("tenant_unmanaged_bytes_per_second",
             "The part of the rate that the shim counts but cannot schedule.", directed,
             status.unmanaged_bytes_per_ns * 1_s);
    page.add("tenant_added_delay_seconds", "Completion delay above that of an idle port.", directed,
             in_seconds(status.added_delay_ns));
  }
}

void add_port(Exposition& page, const PortLoad& load) {
  const std::string labels =
      metric_label("port", load.port.key) + metric_label("device", load.port.device);
  page.add("port_link_bytes_per_second", "The speed that the port reports.", labels,
           load.port.link_bytes_per_ns * 1_s);
  page.add("port_unseen_processes", "Processes that hold the device but cannot be on the board.",
           labels, load.strangers.size());
  for (const Stranger& stranger : load.strangers) {
    page.add("port_unseen_commands", "Those processes, by user, command and reason.",
             labels + uid_label(stranger.owner) + metric_label("command", stranger.command) +
                 metric_label("reason", stranger.reason),
             1);
  }
  if (!load.port.counted_bytes) return;
  for (const Direction direction : directions) {
    const PortLoad::Flow& flow = load.flows[direction];
    const std::string directed = labels + metric_label("direction", name_of(direction));
    page.add("port_bytes_per_second", "The rate by the port's own counters.", directed,
             flow.bytes_per_ns * 1_s);
    page.add("port_unseen_bytes_per_second", "The part of it that the board does not account for.",
             directed, flow.unseen_bytes_per_ns * 1_s);
    page.add("port_bytes_total", "The port's own counter.", directed, flow.bytes);
    page.add("port_unseen_bytes_total", "Bytes that the board did not account for.", directed,
             std::floor(flow.unseen_bytes));
  }
}

void add_totals(Exposition& page, const std::string& labels, const Totals& totals) {
  page.add("held_back_seconds_total", "Time in which processes sent under a share or at a cap.",
           labels, in_seconds(totals.held_back_ns));
  page.add("paced_bytes_total", "What they sent in that time.", labels, totals.paced_bytes);
  page.add("would_hold_back_seconds_total",
           "Time in which processes would have been held back, but for observe or off.", labels,
           in_seconds(totals.would_hold_back_ns));
  page.add("would_pace_bytes_total", "What they sent in that time.", labels,
           totals.would_pace_bytes);
  page.add("unsplit_bytes_total", "Bytes in requests above 16 KiB that cannot be split.", labels,
           totals.unsplit_bytes);
  page.add("unmanaged_bytes_total", "Bytes that the shim counted but could not schedule.", labels,
           totals.unmanaged_bytes);
  page.add("protection_yields_total", "Times that protection gave way to a bulk job's rate.",
           labels, totals.yields);
  page.add("delay_samples_total", "Short requests of latency and rate tenants that were timed.",
           labels, totals.delay_samples);
  page.add("delay_seconds_total", "The time that they took.", labels, in_seconds(totals.delay_ns));
  for (const Direction direction : directions) {
    page.add("seen_bytes_total", "What processes with the shim sent, with headers.",
             labels + metric_label("direction", name_of(direction)), totals.wire_bytes[direction]);
  }
}

}  // namespace

std::string metrics_text(const Survey& host) {
  Exposition page;
  page.add("build_info", "The release of this command.", metric_label("release", PERF_SHIM_RELEASE),
           1);
  page.add("host_switched_off", "1 while root has set the whole host to off or observe.", "",
           host.is_switched_off() ? 1 : 0);
  for (const Survey::Process& process : host.processes) {
    const std::string& release = process.record.release;
    page.add("release_processes",
             "Processes that are sending, once for each port, by their library's release.",
             metric_label("release", release.empty() ? "unknown" : release), 1);
  }
  for (const TenantLoad& tenant : tenants_of(host)) add_tenant(page, tenant);
  for (const PortLoad& port : host.ports) add_port(page, port);
  std::uint64_t bypasses = 0;
  for (const auto& [key, totals] : host.totals) {
    bypasses += totals.bypasses;
    if (key.first != no_port)
      add_totals(page, metric_label("port", key.first) + uid_label(key.second), totals);
  }
  // Without labels, so that the series is there before the first.
  page.add("bypasses_total", "Times that a process with the shim reached a device around it.", "",
           bypasses);
  return page.text();
}

}  // namespace perf_shim::cli
