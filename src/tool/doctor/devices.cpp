// The checks of rdma-core and of each device, made with the library's own code.
#include <dlfcn.h>
#include <fmt/core.h>

#include <cerrno>
#include <filesystem>

#include "doctor.hpp"
#include "perf_shim/backend/provider.hpp"
#include "perf_shim/backend/selector.hpp"

namespace perf_shim::cli {
namespace {

using enum Finding::Status;

Finding no_device_finding() {
  std::error_code ignored;
  if (std::filesystem::directory_iterator("/sys/class/infiniband", ignored) ==
      std::filesystem::directory_iterator()) {
    return {problem, "devices", "none",
            "load the NIC's driver (modprobe mlx5_ib), or try the emulated NIC: perf-shim emulate "
            "-- perf-shim doctor",
            "the kernel has no RDMA device"};
  }
  if (access("/dev/infiniband", F_OK) != 0) {
    return {problem, "devices", "none",
            "modprobe ib_uverbs; in a container, pass /dev/infiniband in",
            "the kernel has one, but there is no /dev/infiniband"};
  }
  return {problem, "devices", "none", "install the ibverbs-providers package",
          "no provider takes the kernel's devices"};
}

Finding provider_finding(const ibv_context& context) {
  Dl_info library{};
  const bool is_known = dladdr(reinterpret_cast<void*>(context.ops.post_recv), &library) != 0;
  std::error_code ignored;
  return {ok, "provider",
          is_known ? std::filesystem::canonical(library.dli_fname, ignored).string() : "unknown"};
}

Finding port_finding(ibv_context* context, std::uint8_t number) {
  const ibv_port_attr port = query_port(context, number);
  const std::string name = fmt::format(
      "{}, {}", number, port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
  if (port.state == IBV_PORT_ACTIVE) return {ok, "port", name, "", "active"};
  if (port.state == IBV_PORT_DOWN) {
    return {warning, "port", name,
            "if jobs are to use it, check its cable and bring its interface up", "down"};
  }
  return {warning, "port", name, "start a subnet manager", "up, but not active"};
}

void examine_backend(ibv_context* context, const Settings& settings, Findings& findings) {
  DecisionLog no_log("none", "");
  const auto verdict = BackendSelector(settings, no_log).examine(context->device);
  const mlx5::Capabilities& abilities = verdict.capabilities;
  for (const std::string& step : abilities.passed_steps)
    findings.push_back({ok, "self-test", step});
  if (verdict.would_pass_on_shared_doorbell) {
    findings.push_back({warning, "self-test", abilities.failure,
                        "for bulk jobs, set PERF_SHIM_BACKEND=mlx5 or PERF_SHIM_CLASS=bulk"});
  } else if (!abilities.failure.empty()) {
    findings.push_back({warning, "self-test", abilities.failure,
                        "none is needed, since the CPU does this work instead; newer firmware or "
                        "rdma-core may pass"});
  }

  Finding choice{ok, "backend", verdict.uses_mlx5() ? "mlx5" : "software", "", verdict.reason};
  if (abilities.create_flags != 0 && verdict.uses_mlx5())
    choice.reason += ", with the cross-channel flag";
  if (verdict.shares_doorbell) choice.reason += ", on the shared doorbell page";
  if (settings.backend == BackendChoice::mlx5 && !verdict.uses_mlx5()) {
    choice.status = warning;
    choice.fix = "set the backend to auto, or each job will warn that it cannot have mlx5";
  }
  findings.push_back(choice);

  // WAIT has been timed only if the settings allow what it needs.
  Settings allowing = settings;
  allowing.backend = BackendChoice::mlx5;
  findings.push_back(
      device_costs(context, verdict.would_pass_on_shared_doorbell
                                ? BackendSelector(allowing, no_log).examine(context->device)
                                : verdict));
}

void examine_device(ibv_device* device, const Settings& settings, Findings& findings) try {
  const auto context = own(real_verbs().open_device(device), "cannot open it");
  ibv_device_attr attributes{};
  errno = real_verbs().query_device(context.get(), &attributes);
  checked(-errno, "cannot query it");
  findings.push_back({ok, "device",
                      fmt::format("vendor {:#06x}, part {}, firmware {}", attributes.vendor_id,
                                  attributes.vendor_part_id, attributes.fw_ver)});
  findings.push_back(provider_finding(*context));
  for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number) {
    findings.push_back(port_finding(context.get(), static_cast<std::uint8_t>(number)));
  }
  examine_backend(context.get(), settings, findings);
} catch (const std::system_error& error) {
  findings.push_back(
      {problem, "device", error.what(),
       fmt::format("make /dev/infiniband/{} readable and writable here", device->dev_name)});
}

}  // namespace

void examine_devices(const Settings& settings, Findings& findings) {
  // At run time, so that the other commands work without rdma-core.
  void* verbs = dlopen("libibverbs.so.1", RTLD_NOW);
  const auto get_list = reinterpret_cast<decltype(&ibv_get_device_list)>(
      verbs != nullptr ? dlsym(verbs, "ibv_get_device_list") : nullptr);
  if (get_list == nullptr) {
    const char* cause = dlerror();
    findings.push_back({problem, "devices", "none",
                        "install the libibverbs1 and ibverbs-providers packages",
                        cause != nullptr ? cause : ""});
    return;
  }
  int count = 0;
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> devices(
      get_list(&count),
      reinterpret_cast<decltype(&ibv_free_device_list)>(dlsym(verbs, "ibv_free_device_list")));
  if (devices == nullptr || count == 0) return findings.push_back(no_device_finding());
  findings.push_back({ok, "devices", std::to_string(count)});
  for (ibv_device* device : std::span(devices.get(), static_cast<std::size_t>(count))) {
    const std::size_t first = findings.size();
    examine_device(device, settings, findings);
    for (Finding& finding : std::span(findings).subspan(first)) finding.device = device->name;
  }
}

}  // namespace perf_shim::cli
