#include "perf_shim/interpose/device.hpp"

#include <cerrno>
#include <stdexcept>

#include "perf_shim/interpose/loader/loader.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

verbs_context& extended_context(ibv_context* context) {
  verbs_context* extended = verbs_get_ctx(context);
  if (extended == nullptr ||
      extended->sz < sizeof(verbs_context) - offsetof(verbs_context, alloc_parent_domain)) {
    throw std::runtime_error("its provider is too old");
  }
  if (context->device->transport_type != IBV_TRANSPORT_IB) {
    throw std::runtime_error("it is neither InfiniBand nor RoCE");
  }
  return *extended;
}

ibv_device_attr attributes_of(ibv_context* context) {
  ibv_device_attr attributes{};
  check_verb(real_verbs().query_device(context, &attributes), "cannot query it");
  return attributes;
}

}  // namespace

ibv_context* Device::open(ibv_device* device, const std::function<ibv_context*()>& open) {
  const CancellationDeferred cancellation_deferred;
  ibv_context* context = nullptr;
  try {
    if (device != nullptr) loader::prepare_calls_for(device);
    Runtime& runtime = Runtime::instance();
    if (runtime.settings.mode == Mode::off) return open();
    context = device != nullptr ? runtime.backends.open_device(device, open) : open();
    if (context != nullptr)
      tag_of(context).object = new Device(context, extended_context(context), runtime);
  } catch (const std::exception& error) {
    if (context == nullptr) context = open();
    if (context != nullptr)
      warn({"the device ", context->device->name, " is not isolated: ", error.what()});
  }
  return context;
}

int Device::close(ibv_context* context) {
  const CancellationDeferred cancellation_deferred;
  if (const Device* device = device_of(context); device != nullptr && !device->is_inherited()) {
    context->ops = device->provider_;
    delete device;
    tag_of(context).object = nullptr;
  }
  return real_verbs().close_device(context);
}

Device::Device(ibv_context* context, verbs_context& extended, Runtime& runtime)
    : context_(context),
      runtime_(runtime),
      provider_(context->ops),
      provider_create_cq_(extended.create_cq_ex),
      provider_create_qp_(extended.create_qp_ex),
      provider_alloc_domain_(extended.alloc_parent_domain),
      attributes_(attributes_of(context)),
      traits_(traits_of(attributes_)),
      supervisor_(runtime.acquire_supervisor()) {
  replace_if_present(context->ops.post_send, post_send_hook);
  replace_if_present(context->ops.bind_mw, bind_mw_hook);
  replace_if_present(context->ops.poll_cq, poll_cq_hook);
  replace_if_present(context->ops.req_notify_cq, req_notify_cq_hook);
  replace_if_present(extended.create_cq_ex, [](ibv_context* self, ibv_cq_init_attr_ex* attributes) {
    const CancellationDeferred cancellation_deferred;
    return device_of(self)->create_extended_cq(self, attributes, std::nullopt);
  });
  replace_if_present(extended.create_qp_ex, [](ibv_context* self, ibv_qp_init_attr_ex* attributes) {
    const CancellationDeferred cancellation_deferred;
    return device_of(self)->create_extended_qp(self, attributes, std::nullopt);
  });
  replace_if_present(extended.alloc_parent_domain, [](ibv_context* self, auto* attributes) {
    return device_of(self)->alloc_parent_domain(attributes);
  });
}

// The application need not destroy its objects first: the kernel will.
Device::~Device() {
  {
    const std::lock_guard guard(supervisor_.mutex());
    for (auto& [qp, record] : qps_) {
      if (record.pair) record.pair->queue.freeze();
    }
    for (auto& [qp, record] : qps_) {
      detach(record.counted());
      note_unpaced(record, false);
    }
    for (auto& [object, record] : devx_qps_) note_unpaced(record, false);
    qps_.clear();
    cqs_.clear();
    channels_.clear();
    supervisor_.remove(backend_.get());
    backend_.reset();
  }
  runtime_.release_supervisor();
}

ibv_pd* Device::alloc_parent_domain(ibv_parent_domain_init_attr* attributes) {
  ibv_pd* pd = provider_alloc_domain_(context_, attributes);
  if (pd == nullptr || attributes->td == nullptr || is_inherited()) return pd;
  try {
    const std::lock_guard guard(supervisor_.mutex());
    obstacles_[pd] = locks_are_off;
    return pd;
  } catch (const std::bad_alloc&) {
    real_verbs().dealloc_pd(pd);
    errno = ENOMEM;
    return nullptr;
  }
}

int Device::dealloc_pd(ibv_pd* pd) {
  if (is_inherited()) return real_verbs().dealloc_pd(pd);
  std::unique_lock guard(supervisor_.mutex());
  auto obstacle = obstacles_.extract(pd);
  guard.unlock();
  const int error = real_verbs().dealloc_pd(pd);
  if (error != 0 && obstacle) {
    guard.lock();
    obstacles_.insert(std::move(obstacle));
  }
  return error;
}

std::optional<Obstacle> Device::obstacle_of(const void* object) {
  if (runtime_.provider_locks_are_off) return locks_are_off;
  const std::lock_guard guard(supervisor_.mutex());
  const auto known = obstacles_.find(object);
  return known != obstacles_.end() ? std::optional(known->second) : std::nullopt;
}

void Device::release_work_using(const ibv_mr* mr) {
  const CancellationDeferred cancellation_deferred;
  for (unsigned number = 1; number <= attributes_.phys_port_cnt; ++number) {
    Port* port = ports_[number];
    if (port != nullptr && port->has_pending_work() && !is_inherited())
      port->release_backlogs_using(mr->lkey);
  }
}

void Device::count_unmanaged_qp(const Obstacle& obstacle, bool was_managed) {
  if (is_inherited()) {
    return warn({"a QP on ", context_->device->name,
                 " is not isolated: its device was opened before a fork; "
                 "to fix it: open the device in the child"});
  }
  runtime_.tally.count_unmanaged_qp(context_->device->name, obstacle, was_managed);
}

// Needs the supervisor's mutex. Throws.
Port& Device::port_numbered(std::uint8_t number) {
  if (ports_[number] == nullptr) {
    ports_[number] =
        &supervisor_.port({.board_key = physical_port_key(context_->device->ibdev_path,
                                                          be64toh(attributes_.node_guid), number),
                           .device = context_->device->name,
                           .number = number,
                           .link = link_of(context_, number)});
  }
  return *ports_[number];
}

}  // namespace perf_shim
