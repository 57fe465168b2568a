#include "perf_shim/interpose/device.hpp"

#include <cerrno>
#include <system_error>

#include "perf_shim/host/physical_port.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

Device::Provider provider_of(ibv_context* context) {
  const verbs_context* extended = verbs_get_ctx(context);
  if (extended == nullptr ||
      extended->sz < sizeof(verbs_context) - offsetof(verbs_context, alloc_parent_domain)) {
    throw std::runtime_error("its provider is too old");
  }
  if (context->device->transport_type != IBV_TRANSPORT_IB) {
    throw std::runtime_error("it is neither InfiniBand nor RoCE");
  }
  return {context->ops, extended->create_cq_ex, extended->create_qp_ex,
          extended->alloc_parent_domain};
}

ibv_device_attr attributes_of(ibv_context* context) {
  ibv_device_attr attributes{};
  if (const int error = real_verbs().query_device(context, &attributes)) {
    throw std::system_error(error, std::generic_category(), "cannot query it");
  }
  return attributes;
}

}  // namespace

Device::Device(ibv_context* context, Runtime& runtime)
    : context_(context),
      runtime_(runtime),
      provider_(provider_of(context)),
      attributes_(attributes_of(context)),
      traits_(traits_of(attributes_)),
      supervisor_(runtime.acquire_supervisor()) {}

// The application need not destroy its objects first: the kernel will.
Device::~Device() {
  {
    const std::lock_guard guard(supervisor_.mutex());
    for (auto& [qp, record] : qps_) {
      if (record.pair) record.pair->queue.freeze();
    }
    for (auto& [qp, record] : qps_) detach(record.counted());
    qps_.clear();
    cqs_.clear();
    channels_.clear();
    supervisor_.remove(backend_.get());
    backend_.reset();
  }
  runtime_.release_supervisor();
}

ibv_pd* Device::alloc_parent_domain(ibv_parent_domain_init_attr* attributes) {
  ibv_pd* pd = provider_.alloc_parent_domain(context_, attributes);
  if (pd == nullptr || attributes->td == nullptr || is_inherited()) return pd;
  try {
    const std::lock_guard guard(supervisor_.mutex());
    thread_domain_pds_.insert(pd);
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
  auto thread_domain = thread_domain_pds_.extract(pd);
  guard.unlock();
  const int error = real_verbs().dealloc_pd(pd);
  if (error != 0 && thread_domain) {
    guard.lock();
    thread_domain_pds_.insert(std::move(thread_domain));
  }
  return error;
}

bool Device::is_thread_domain(ibv_pd* pd) {
  const std::lock_guard guard(supervisor_.mutex());
  return thread_domain_pds_.contains(pd);
}

void Device::release_work_using(const ibv_mr* mr) {
  for (unsigned number = 1; number <= attributes_.phys_port_cnt; ++number) {
    Port* port = ports_[number];
    if (port != nullptr && port->has_pending_work() && !is_inherited())
      port->release_backlogs_using(mr->lkey);
  }
}

void Device::count_unmanaged_qp(const Obstacle& obstacle, bool was_managed) {
  if (is_inherited()) {
    return warn({"a QP on ", context_->device->name,
                 " is not isolated: its device was opened "
                 "before a fork; to fix it: open the device in the child"});
  }
  runtime_.tally().count_unmanaged_qp(context_->device->name, obstacle, was_managed);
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
