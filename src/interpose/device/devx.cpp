// QPs that the application makes or connects with firmware commands of its own.
#include "perf_shim/interpose/device.hpp"
#include "perf_shim/interpose/devx_command.hpp"
#include "perf_shim/interpose/loader/loader.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

// A DEVX object is opaque, and each call must reach the copy of libmlx5 that made it.
class DevxContexts {
 public:
  static DevxContexts& instance() {
    static auto& contexts = *new DevxContexts;
    return contexts;
  }

  void add(mlx5dv_devx_obj* object, ibv_context* context) {
    const std::lock_guard guard(mutex_);
    contexts_[object] = context;
  }
  // Null if it was not made through us.
  ibv_context* find(mlx5dv_devx_obj* object, bool forgets) {
    const std::lock_guard guard(mutex_);
    const auto found = contexts_.find(object);
    if (found == contexts_.end()) return nullptr;
    return forgets ? contexts_.extract(found).mapped() : found->second;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<mlx5dv_devx_obj*, ibv_context*> contexts_;
};

std::span<const std::uint8_t> bytes_of(const void* command, std::size_t size) {
  return {static_cast<const std::uint8_t*>(command), size};
}

Obstacle obstacle_to_devx_qp(const Settings& settings) {
  const bool has_ucx = loader::any_object(
      [](const loader::LoadedObject& object) { return object.defines("uct_md_open"); });
  if (!has_ucx)
    return {"it was made through DEVX",
            "for NVSHMEM, NVSHMEM_REMOTE_TRANSPORT=ibrc and NVSHMEM_IB_ENABLE_IBGDA=0"};
  if (!settings.schedules_ucx)
    return {"it was made through DEVX, and ucx is no",
            "PERF_SHIM_UCX=yes, or PERF_SHIM_PROFILE=ucx"};
  return {"it was made through DEVX, by UCX's dc_mlx5 or by a UCX that RTLD_DEEPBIND hides",
          "PERF_SHIM_PROFILE=ucx, and NIXL_UCX_DEEPBIND=0"};
}

}  // namespace

mlx5dv_devx_obj* Device::create_devx_object(ibv_context* context, const void* command,
                                            std::size_t command_bytes, void* reply,
                                            std::size_t reply_bytes) {
  mlx5dv_devx_obj* object =
      real_mlx5dv().devx_obj_create(context, command, command_bytes, reply, reply_bytes);
  if (object == nullptr) return nullptr;
  const CancellationDeferred cancellation_deferred;
  try {
    DevxContexts::instance().add(object, context);
    Device* device = device_of(context);
    if (device != nullptr && DevxCommand::creates_qp(bytes_of(command, command_bytes)))
      device->add_devx_qp(object);
  } catch (const std::bad_alloc&) {
    // It works all the same.
  }
  return object;
}

void Device::add_devx_qp(mlx5dv_devx_obj* object) {
  std::shared_ptr<Route> route = is_inherited() ? nullptr : Adoption::take();
  route ? runtime_.tally.count_managed_qp()
        : count_unmanaged_qp(obstacle_to_devx_qp(runtime_.settings));
  if (is_inherited()) return;
  const std::lock_guard guard(supervisor_.mutex());
  devx_qps_[object] = {.route = std::move(route)};
}

int Device::modify_devx_object(mlx5dv_devx_obj* object, const void* command,
                               std::size_t command_bytes, void* reply, std::size_t reply_bytes) {
  ibv_context* context = DevxContexts::instance().find(object, false);
  const auto modify = [&](std::span<const std::uint8_t> bytes) {
    return loader::modify_devx_object(context, object, bytes.data(), bytes.size(), reply,
                                      reply_bytes);
  };
  Device* device = context != nullptr ? device_of(context) : nullptr;
  if (device == nullptr) return modify(bytes_of(command, command_bytes));
  const CancellationDeferred cancellation_deferred;
  return device->modify_by_command(device->devx_qps_, object, bytes_of(command, command_bytes),
                                   modify);
}

int Device::modify_devx_qp(ibv_qp* qp, const void* command, std::size_t command_bytes, void* reply,
                           std::size_t reply_bytes) {
  const auto modify = [&](std::span<const std::uint8_t> bytes) {
    return keeping_hooks(qp, [&] {
      return real_mlx5dv().devx_qp_modify(qp, bytes.data(), bytes.size(), reply, reply_bytes);
    });
  };
  return modify_by_command(qps_, qp, bytes_of(command, command_bytes), modify);
}

int Device::modify_by_command(auto& records, auto* key, std::span<const std::uint8_t> bytes,
                              const auto& modify) {
  std::optional<DevxCommand> command;
  QpRecord* record = nullptr;  // which only its destruction removes
  bool is_ethernet = false;
  try {
    if (!is_inherited()) command = DevxCommand::transition_in(bytes);
    if (command) {
      const std::lock_guard guard(supervisor_.mutex());
      if (const auto found = records.find(key); found != records.end()) record = &found->second;
    }
    if (record != nullptr && command->sets_path()) {
      const std::uint8_t port =
          command->port_number() != 0 ? command->port_number() : record->port_number;
      is_ethernet = query_port(context_, port).link_layer == IBV_LINK_LAYER_ETHERNET;
    }
  } catch (const std::exception&) {
    record = nullptr;
  }
  if (record == nullptr) return modify(bytes);

  const bool is_marked = command->sets_path() && mark(*command, is_ethernet);
  int error = modify(command->bytes());
  if (error != 0 && is_marked && (error = modify(bytes)) == 0) {
    runtime_.log.write(
        "priority_refused",
        {{"device", context_->device->name},
         {"reason", "the firmware refused the changed command, and took the job's own"}});
    warn({"the firmware of ", context_->device->name,
          " refused the settings for a QP's path, so it has the job's own"});
  }
  if (error != 0) return errno = error;
  ibv_qp_attr attributes{};
  const int mask = command->describe(attributes, is_ethernet);
  const std::lock_guard guard(supervisor_.mutex());
  follow(*record, attributes, mask);
  if (!record->route && !record->pair) note_unpaced(*record, attributes.qp_state == IBV_QPS_RTS);
  return 0;
}

// Returns whether a setting applies.
bool Device::mark(DevxCommand& command, bool is_ethernet) {
  const Priority priority = priority_for_path();
  if (priority.traffic_class) command.set_traffic_class(*priority.traffic_class, is_ethernet);
  if (priority.service_level) command.set_service_level(*priority.service_level, is_ethernet);
  const auto source_port = is_ethernet && command.may_be_spread()
                               ? source_port_for(command.remote_qp_number())
                               : std::nullopt;
  if (source_port) command.set_source_port(*source_port);
  return priority.traffic_class || priority.service_level || source_port;
}

// Needs the supervisor's mutex.
void Device::note_unpaced(QpRecord& record, bool is_connected) try {
  if (record.unpaced_on != nullptr)
    std::exchange(record.unpaced_on, nullptr)->count_unpaced_qps(-1);
  if (!is_connected) return;
  record.unpaced_on = &port_numbered(record.port_number);
  record.unpaced_on->count_unpaced_qps(1);
} catch (const std::exception&) {
  // It has been reported as unmanaged already.
}

// Another thread's object may get its address before our call returns, so we forget it first.
int Device::destroy_devx_object(mlx5dv_devx_obj* object) {
  ibv_context* context = DevxContexts::instance().find(object, true);
  const CancellationDeferred cancellation_deferred;
  if (Device* device = context != nullptr ? device_of(context) : nullptr;
      device != nullptr && !device->is_inherited()) {
    const std::lock_guard guard(device->supervisor_.mutex());
    if (auto entry = device->devx_qps_.extract(object)) device->note_unpaced(entry.mapped(), false);
  }
  const int error = loader::destroy_devx_object(context, object);
  try {
    if (error != 0 && context != nullptr) DevxContexts::instance().add(object, context);
  } catch (const std::bad_alloc&) {
    // The first copy of libmlx5 will have to do.
  }
  return error == 0 ? 0 : errno = error;
}

}  // namespace perf_shim
