// The life of completion channels and CQs.
#include <cerrno>
#include <system_error>

#include "perf_shim/verbs/data_path.hpp"
#include "perf_shim/verbs/device.hpp"

namespace perf_shim {
namespace {

constexpr Obstacle cq_is_too_large{"its CQ could not be enlarged", "create the CQ smaller"};

Obstacle obstacle_to_channel(const std::exception& error) {
  const auto* failure = dynamic_cast<const std::system_error*>(&error);
  const int code = failure != nullptr ? failure->code().value() : ENOMEM;
  if (code == EMFILE || code == ENFILE) {
    return {"there was no descriptor left for its completion channel", "raise ulimit -n"};
  }
  if (code == EAGAIN) return {"cannot start the progress thread", "raise ulimit -u"};
  return {"there was no memory left for its completion channel"};
}

}  // namespace

Channel* Device::find(const ibv_comp_channel* channel) const {
  if (channel == nullptr) return nullptr;
  return channel_table_.find(static_cast<std::uint32_t>(channel->fd));
}

ibv_comp_channel* Device::create_channel(ibv_context* context) {
  ibv_comp_channel* provider_channel = real_verbs().create_comp_channel(context);
  if (provider_channel == nullptr) return nullptr;
  const std::lock_guard guard(supervisor_.mutex());
  Channel* channel = nullptr;
  try {
    supervisor_.start();  // whenever the route is mediated, it reads the provider's events
    auto owned = std::make_unique<Channel>(provider_channel, supervisor_.channel_epoll());
    channel = owned.get();
    channels_.emplace(channel, std::move(owned));
    channel_table_.set(static_cast<std::uint32_t>(channel->facade()->fd), channel);
    return channel->facade();
  } catch (const std::exception& error) {
    channels_.erase(channel);
    try {
      obstacles_[provider_channel] = obstacle_to_channel(error);
    } catch (const std::bad_alloc&) {
      return provider_channel;
    }
    return provider_channel;
  }
}

int Device::destroy_channel(ibv_comp_channel* channel) {
  if (Channel* ours = find(channel)) {
    const std::lock_guard guard(supervisor_.mutex());
    if (ours->has_cqs()) return EBUSY;
    channel_table_.set(static_cast<std::uint32_t>(channel->fd), nullptr);
    channel = ours->provider_channel();
    if (!is_inherited()) channels_.erase(ours);
  }
  return real_verbs().destroy_comp_channel(channel);
}

ibv_cq* Device::create_cq(ibv_context* context, int entries, void* cq_context,
                          ibv_comp_channel* channel, int vector) {
  Channel* ours = find(channel);
  const auto create = [&](int size) {
    return real_verbs().create_cq(context, size, cq_context,
                                  ours != nullptr ? ours->provider_channel() : channel, vector);
  };
  const ibv_cq_init_attr_ex attributes{.cqe = static_cast<std::uint32_t>(entries),
                                       .channel = channel};
  std::optional<Obstacle> obstacle = obstacle_to_filtering(attributes, nullptr);
  ibv_cq* cq = obstacle ? nullptr : create(entries + Headroom::added_entries);
  if (cq == nullptr) {
    obstacle = obstacle.value_or(cq_is_too_large);
    cq = create(entries);
  }
  return cq != nullptr && adopt_cq(cq, ours, obstacle) ? cq : nullptr;
}

// An ibv_wc must hold all that the application can read of a completion.
std::optional<Obstacle> Device::obstacle_to_filtering(const ibv_cq_init_attr_ex& attributes,
                                                      const mlx5dv_cq_init_attr* vendor) {
  const bool has_flags = (attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0;
  const bool has_domain = (attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0;
  constexpr std::uint64_t layout_only =
      MLX5DV_CQ_INIT_ATTR_MASK_FLAGS | MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
  if (runtime_.provider_locks_are_off() ||
      (has_domain && is_thread_domain(attributes.parent_domain))) {
    return locks_are_off;
  }
  if ((attributes.wc_flags & ~std::uint64_t{IBV_WC_STANDARD_FLAGS}) != 0 ||
      attributes.comp_mask > (IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) ||
      (has_flags && attributes.flags > IBV_CREATE_CQ_ATTR_SINGLE_THREADED) ||
      (vendor != nullptr && (vendor->comp_mask & ~layout_only) != 0)) {
    return Obstacle{"its CQ has extended fields or flags",
                    "create the CQ with the standard ones only"};
  }
  if (attributes.channel != nullptr && find(attributes.channel) == nullptr) {
    const std::lock_guard guard(supervisor_.mutex());
    const auto known = obstacles_.find(attributes.channel);
    return known != obstacles_.end() ? known->second
                                     : Obstacle{"its channel was made without the shim"};
  }
  if (!Headroom::can_add_to(static_cast<int>(attributes.cqe))) return cq_is_too_large;
  return std::nullopt;
}

ibv_cq_ex* Device::create_extended_cq(ibv_cq_init_attr_ex* attributes,
                                      const mlx5dv_cq_init_attr* vendor,
                                      const CreateExtendedCq& create) {
  Channel* ours = find(attributes->channel);
  const std::optional<Obstacle> obstacle = obstacle_to_filtering(*attributes, vendor);
  if (!obstacle) {
    // Without the single-threaded flag, because our thread polls too.
    ibv_cq_init_attr_ex enlarged{.cqe = attributes->cqe + Headroom::added_entries,
                                 .cq_context = attributes->cq_context,
                                 .channel = ours != nullptr ? ours->provider_channel() : nullptr,
                                 .comp_vector = attributes->comp_vector,
                                 .wc_flags = attributes->wc_flags,
                                 .comp_mask = attributes->comp_mask};
    if ((enlarged.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0) {
      enlarged.parent_domain = attributes->parent_domain;
    }
    if (ibv_cq_ex* cq = create(&enlarged)) {
      if (!adopt_cq(ibv_cq_ex_to_cq(cq), ours, std::nullopt)) return nullptr;
      if (find(ibv_cq_ex_to_cq(cq)) != nullptr) hook_cursor(cq);
      return cq;
    }
  }
  // In place, because the caller's structure may be of a later version than ours.
  if (ours != nullptr) attributes->channel = ours->provider_channel();
  ibv_cq_ex* cq = create(attributes);
  if (ours != nullptr) attributes->channel = ours->facade();
  return cq != nullptr && adopt_cq(ibv_cq_ex_to_cq(cq), ours, obstacle.value_or(cq_is_too_large))
             ? cq
             : nullptr;
}

// Destroys the CQ if it fails.
bool Device::adopt_cq(ibv_cq* cq, Channel* channel, std::optional<Obstacle> obstacle) {
  std::unique_lock guard(supervisor_.mutex());
  CompletionQueue* filter = nullptr;
  try {
    if (!HandleTable<CompletionQueue>::can_hold(cq->handle))
      obstacle = {"the device has too many objects"};
    if (obstacle) {
      obstacles_[cq] = *obstacle;
    } else {
      cq_table_.set(cq->handle, nullptr);
      auto owned = std::make_unique<CompletionQueue>(
          cq, provider_.ops, traits_, channel != nullptr ? &channel->route() : nullptr);
      filter = owned.get();
      cqs_.emplace(filter, std::move(owned));
    }
    if (channel != nullptr) channel->adopt(cq, filter);
    if (filter == nullptr) return true;
    cq_table_.set(cq->handle, filter);
    cq_shortcuts.add(cq, filter);
    return true;
  } catch (const std::bad_alloc&) {
    cqs_.erase(filter);
    guard.unlock();
    real_verbs().destroy_cq(cq);
    errno = ENOMEM;
    return false;
  }
}

// The kernel may give the handle to another thread before our call returns, so we forget it first.
int Device::destroy_cq(ibv_cq* cq) {
  CompletionQueue* filter = find(cq);
  Channel* channel = find(cq->channel);
  std::unique_lock guard(supervisor_.mutex());
  if (filter != nullptr && filter->has_senders()) return errno = EBUSY;
  if (filter != nullptr) cq_table_.set(cq->handle, nullptr);
  cq_shortcuts.remove(cq);
  obstacles_.erase(cq);
  Channel::Membership membership;
  if (channel != nullptr) membership = channel->remove(cq);

  guard.unlock();
  const int error = real_verbs().destroy_cq(cq);
  guard.lock();

  if (error == 0) {
    cqs_.erase(filter);
    return 0;
  }
  if (filter != nullptr) cq_table_.set(cq->handle, filter);
  if (channel != nullptr) channel->restore(std::move(membership));
  return errno = error;
}

}  // namespace perf_shim
