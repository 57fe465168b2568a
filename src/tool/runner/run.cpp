#include "run.hpp"

#include <sched.h>
#include <sys/socket.h>

#include <list>
#include <numeric>

#include "child.hpp"
#include "emulator/simulator.hpp"
#include "emulator/virtual_clock.hpp"
#include "launch.hpp"
#include "perf_shim/base/clock.hpp"
#include "perf_shim/base/posix.hpp"

namespace perf_shim::ab {
namespace {

namespace fs = std::filesystem;

// Leaves every tenant time for its self-test.
constexpr std::int64_t modelled_start_ns = std::int64_t{1} << 30U;
constexpr std::int64_t real_timeout_ns = 60_s;

// As the daemon on `host` would know them.
void count_neighbours(Ticket& ticket, const Scenario& scenario, const std::string& host) {
  ticket.bulk_tenants = 0;
  ticket.has_small_tenants = false;
  for (const Tenant& tenant : scenario.tenants) {
    if (tenant.host != host) continue;
    ticket.bulk_tenants += static_cast<std::uint32_t>(is_bulk(tenant));
    ticket.has_small_tenants |= !is_bulk(tenant);
  }
}

// Numbers hosts and racks in the order in which the scenario names them.
class Layout {
 public:
  explicit Layout(const Scenario& scenario)
      : topology{.uplinks = scenario.uplinks}, first_(scenario.tenants.data()) {
    for (const Tenant& tenant :
         has_fabric(scenario) ? std::span(scenario.tenants) : std::span<const Tenant>()) {
      Ticket unused;
      place(tenant, unused);
    }
  }

  void place(const Tenant& tenant, Ticket& ticket) {
    ticket.host = number_of(tenant.host);
    ticket.peer_hosts.clear();
    for (const std::string& peer : tenant.peers) ticket.peer_hosts.push_back(number_of(peer));
    if (tenant.peers.empty())
      ticket.peer_hosts = {number_of(rack_of(tenant.host) + "peer of tenant " +
                                     std::to_string(&tenant - first_ + 1))};
  }

  nic::Topology topology;
  std::vector<std::string> hosts;

 private:
  static std::uint32_t index_in(std::vector<std::string>& names, const std::string& name) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
    return static_cast<std::uint32_t>(std::ranges::find(names, name) - names.begin());
  }
  std::uint32_t number_of(const std::string& host) {
    const std::uint32_t number = index_in(hosts, host);
    if (number == topology.racks.size()) topology.racks.push_back(index_in(racks_, rack_of(host)));
    return number;
  }

  const Tenant* first_;
  std::vector<std::string> racks_;
};

// Messages complete in clumps, so a short run takes its rates from the wire instead.
void take_rates(Figures& figures, const Tenant& tenant, const Scenario& scenario,
                std::vector<double> step_bytes) {
  const double step_ns = static_cast<double>(scenario.modelled_duration_ns) / timeline_steps;
  for (double& bytes : step_bytes) bytes *= 8 / step_ns;
  figures.timeline_gbps = std::move(step_bytes);
  const auto first = std::lround(measured_from(tenant, scenario.warm_up) * timeline_steps);
  const auto last = std::max(std::lround(tenant.stop * timeline_steps), 1L);
  const auto steps = std::span(figures.timeline_gbps.begin() + std::min(first, last - 1),
                               figures.timeline_gbps.begin() + last);
  figures.gbps =
      std::accumulate(steps.begin(), steps.end(), 0.0) / static_cast<double>(steps.size());
  figures.mops = figures.gbps / 8 * 1e3 / static_cast<double>(tenant.message_bytes);
}

Result run_modelled(const Scenario& scenario, const Plan& plan, const fs::path& directory) {
  // Only one thread runs at a time, and handing over within a core is several times faster.
  cpu_set_t allowed;
  cpu_set_t one;
  sched_getaffinity(0, sizeof allowed, &allowed);
  CPU_ZERO(&one);
  CPU_SET(static_cast<unsigned>(sched_getcpu()), &one);
  sched_setaffinity(0, sizeof one, &one);
  const ScopeExit unpin([&] { sched_setaffinity(0, sizeof allowed, &allowed); });

  Ticket ticket{.treatment = plan.treatment, .warm_up = scenario.warm_up};
  ticket.wall_epoch_ns = wall_clock_ns() / 1_s * 1_s;
  ticket.start_ns = nic::virtual_epoch_ns + modelled_start_ns;
  ticket.duration_ns = scenario.modelled_duration_ns;
  ticket.link_gbps = plan.profile.link_gbps * plan.profile.links();

  if (has_fabric(scenario) && plan.profile.is_bond)
    throw std::runtime_error("a fabric cannot be modelled with a bond");
  Layout layout(scenario);
  Result result{.duration_ns = ticket.duration_ns, .hosts = layout.hosts};
  nic::Simulator simulator(plan.profile, plan.seed, layout.topology);
  simulator.on_pause = [&](double time_ns) {
    const double part = (time_ns - modelled_start_ns) / static_cast<double>(ticket.duration_ns);
    result.pfc_pauses += static_cast<std::uint64_t>(part >= scenario.warm_up && part < 1);
  };
  std::map<pid_t, std::vector<double>> step_bytes;
  simulator.on_packet = [&](pid_t process, double time_ns, std::uint64_t bytes) {
    const double step =
        (time_ns - modelled_start_ns) / static_cast<double>(ticket.duration_ns) * timeline_steps;
    if (step >= 0 && step < timeline_steps)
      step_bytes[process][static_cast<std::size_t>(step)] += static_cast<double>(bytes);
  };
  std::list<Child> children;
  for (const Tenant& tenant : scenario.tenants) {
    count_neighbours(ticket, scenario, tenant.host);
    if (has_fabric(scenario)) layout.place(tenant, ticket);
    ticket.tenant = tenant;
    Child& child = children.emplace_back(ticket, plan, directory / std::to_string(children.size()),
                                         simulator.root());
    step_bytes[child.pid()].resize(timeline_steps);
    if (!simulator.admit(child.pid(), ticket.host, [&] { return child.has_ended(); }))
      child.fail("did not start");
    if (!tenant.stalls) simulator.spare_from_stalls(child.pid());
  }
  simulator.run(static_cast<double>(modelled_start_ns + ticket.duration_ns + 1_s));

  for (Child& child : children) {
    const Tenant& tenant = scenario.tenants[result.tenants.size()];
    Figures& figures = result.tenants.emplace_back(
        child.collect(real_timeout_ns, ticket.wall_epoch_ns + modelled_start_ns));
    take_rates(figures, tenant, scenario, step_bytes[child.pid()]);
  }
  return result;
}

Result run_real(const Scenario& scenario, const Plan& plan, const RealDevice& device,
                const fs::path& directory) {
  Ticket ticket{.treatment = plan.treatment, .warm_up = scenario.warm_up};
  if (has_fabric(scenario)) throw std::runtime_error("host and peers can only be modelled");
  count_neighbours(ticket, scenario, "");
  ticket.device = device.name;
  ticket.peer = device.peer;
  ticket.gid_index = device.gid_index.value_or(-1);
  ticket.duration_ns = device.duration_ns;
  std::list<Child> children;
  for (const Tenant& tenant : scenario.tenants) {
    ticket.tenant = tenant;
    Child& child = children.emplace_back(ticket, plan, directory / std::to_string(children.size()),
                                         fs::path());
    std::array ready{pollfd{child.control(), POLLIN, 0}};
    wait_for(ready, real_timeout_ns);
    if (char sign = 0; recv(child.control(), &sign, 1, MSG_DONTWAIT) != 1)
      child.fail("did not start");
  }

  constexpr std::int64_t notice_ns = 50_ms;
  const std::int64_t start_ns = monotonic_ns() + notice_ns;
  const std::int64_t wall_start_ns = wall_clock_ns() + notice_ns;
  for (const Child& child : children) nic::send_message(child.control(), start_ns);
  sleep_for(device.duration_ns);
  Result result{.duration_ns = device.duration_ns};
  for (Child& child : children)
    result.tenants.push_back(child.collect(real_timeout_ns, wall_start_ns));
  return result;
}

}  // namespace

Result run(const Scenario& scenario, const Plan& plan) {
  // In memory if possible, like the real board.
  const fs::path parent = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : fs::temp_directory_path();
  std::string directory = parent / "perf-shim-ab-XXXXXX";
  checked(mkdtemp(directory.data()) != nullptr ? 0 : -1, "cannot create a temporary directory");
  const ScopeExit clean_up([&] {
    std::error_code ignored;
    fs::remove_all(directory, ignored);
  });
  return plan.device ? run_real(scenario, plan, *plan.device, directory)
                     : run_modelled(scenario, plan, directory);
}

void serve(const RealDevice& device, const std::string& listen) {
  const Ticket ticket{
      .device = device.name, .peer = listen, .gid_index = device.gid_index.value_or(-1)};
  cli::execute({cli::find_library(cli::Library::tenant), nlohmann::json(ticket).dump(), "serve"});
}

}  // namespace perf_shim::ab
