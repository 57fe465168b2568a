#include "perf_shim/backend/provider.hpp"

#include <system_error>

namespace perf_shim {

ibv_qp* QpRequest::create() {
  ibv_context* context = attributes.pd->context;
  if (vendor) return real_mlx5dv().create_qp(context, &attributes, &*vendor);
  if (attributes.comp_mask != IBV_QP_INIT_ATTR_PD) return create_extended(context, &attributes);
  // The extended attributes begin with the plain ones.
  return real_verbs().create_qp(attributes.pd, reinterpret_cast<ibv_qp_init_attr*>(&attributes));
}

ProviderTraits traits_of(const ibv_device_attr& device) {
  constexpr std::uint32_t soft_roce_vendor = 0xffffff;
  constexpr std::uint32_t mellanox_vendor = 0x02c9;
  const bool soft_roce = device.vendor_id == soft_roce_vendor;
  return {.frees_slots_on_ack = soft_roce,
          .purges_completions = !soft_roce,
          .arming_reports_unpolled = !soft_roce,
          .arms_again_before_event_is_read = device.vendor_id != mellanox_vendor,
          .supports_atomics = device.atomic_cap != IBV_ATOMIC_NONE,
          .cursor_shows_send_flags = device.vendor_id != mellanox_vendor,
          .queues_before_ready = soft_roce,
          .posts_by_system_call = soft_roce};
}

const char* variable_disabling_locks() {
  for (const char* name : {"MLX5_SINGLE_THREADED", "MLX4_SINGLE_THREADED"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && value == std::string_view("1")) return name;
  }
  return nullptr;
}

void check_verb(int error, const char* what) {
  if (error != 0) throw std::system_error(error, std::generic_category(), what);
}

ibv_port_attr query_port(ibv_context* context, std::uint8_t port) {
  ibv_port_attr attributes{};
  auto* older_type = reinterpret_cast<_compat_ibv_port_attr*>(&attributes);
  check_verb(real_verbs().query_port(context, port, older_type), "cannot query the port");
  return attributes;
}

Link link_of(ibv_context* context, std::uint8_t port) {
  const ibv_port_attr attributes = query_port(context, port);
  Link link{.mtu_bytes = std::uint64_t{128} << attributes.active_mtu};
  if (link_gbps(attributes) > 0) link.bytes_per_ns = link_gbps(attributes) / 8;
  mlx5dv_context vendor{.comp_mask = MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS};
  if (real_mlx5dv().is_supported(context->device) &&
      real_mlx5dv().query_device(context, &vendor) == 0)
    link.count = std::clamp<std::uint32_t>(vendor.num_lag_ports, 1, most_links);
  return link;
}

}  // namespace perf_shim
