// The life of completion channels and CQs.
#include <sys/resource.h>

#include <cerrno>
#include <system_error>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/interpose/device.hpp"

namespace perf_shim {
namespace {

// Our second descriptor for each channel must not be what leaves the job without any.
void check_descriptors_left(int newest) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
      static_cast<rlim_t>(newest) > limit.rlim_cur / 4 * 3) {
    throw std::system_error(EMFILE, std::generic_category());
  }
}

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

ibv_comp_channel* Device::create_channel(ibv_context* context) {
  ibv_comp_channel* provider_channel = real_verbs().create_comp_channel(context);
  if (provider_channel == nullptr || is_inherited()) return provider_channel;
  const std::lock_guard guard(supervisor_.mutex());
  try {
    check_descriptors_left(provider_channel->fd);
    return channels_.try_emplace(provider_channel, provider_channel, supervisor_.channel_commons())
        .first->second.facade();
  } catch (const std::exception& error) {
    try {
      obstacles_[provider_channel] = obstacle_to_channel(error);
    } catch (const std::bad_alloc&) {
      // Its QPs will give a vaguer reason.
    }
    return provider_channel;
  }
}

int Device::destroy_channel(ibv_comp_channel* channel) {
  if (Channel* ours = Channel::behind(channel)) {
    if (ours->has_cqs()) return EBUSY;
    channel = ours->provider_channel();
  }
  if (!is_inherited()) {
    const std::lock_guard guard(supervisor_.mutex());
    channels_.erase(channel);
    obstacles_.erase(channel);
  }
  return real_verbs().destroy_comp_channel(channel);
}

// An ibv_wc must hold all that the application can read of a completion.
std::optional<Obstacle> Device::obstacle_to_filtering(const ibv_cq_init_attr_ex& attributes,
                                                      const mlx5dv_cq_init_attr* vendor) {
  const bool has_flags = (attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0;
  const bool has_domain = (attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0;
  constexpr std::uint64_t layout_only =
      MLX5DV_CQ_INIT_ATTR_MASK_FLAGS | MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
  if (auto obstacle = obstacle_of(has_domain ? attributes.parent_domain : nullptr)) return obstacle;
  if ((attributes.wc_flags & ~std::uint64_t{IBV_WC_STANDARD_FLAGS}) != 0 ||
      attributes.comp_mask > (IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) ||
      (has_flags && attributes.flags > IBV_CREATE_CQ_ATTR_SINGLE_THREADED) ||
      (vendor != nullptr && (vendor->comp_mask & ~layout_only) != 0)) {
    return Obstacle{"its CQ has extended fields or flags",
                    "create the CQ with the standard ones only"};
  }
  if (attributes.channel != nullptr && Channel::behind(attributes.channel) == nullptr) {
    return obstacle_of(attributes.channel)
        .value_or(Obstacle{"its channel was made without the shim"});
  }
  return std::nullopt;
}

ibv_cq* Device::create_cq(ibv_context* context, int entries, void* cq_context,
                          ibv_comp_channel* channel, int vector) {
  const auto create = [&](int size, ibv_comp_channel* provider_channel, bool /*is_managed*/) {
    return real_verbs().create_cq(context, size, cq_context, provider_channel, vector);
  };
  return create_any_cq({.cqe = static_cast<std::uint32_t>(entries), .channel = channel}, nullptr,
                       create);
}

ibv_cq_ex* Device::create_extended_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes,
                                      std::optional<mlx5dv_cq_init_attr*> vendor) {
  const auto create = [&](ibv_cq_init_attr_ex* given) {
    return ibv_cq_ex_to_cq(vendor ? real_mlx5dv().create_cq(context, given, *vendor)
                                  : provider_create_cq_(context, given));
  };
  const auto create_adjusted = [&](int size, ibv_comp_channel* provider_channel, bool is_managed) {
    if (!is_managed) {
      // In place, because the caller's structure may be of a later version than ours.
      const ScopeExit restore(
          [&, channel = attributes->channel] { attributes->channel = channel; });
      attributes->channel = provider_channel;
      return create(attributes);
    }
    // Without the single-threaded flag, because our thread polls too.
    const bool has_domain = (attributes->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0;
    ibv_cq_init_attr_ex adjusted{.cqe = static_cast<std::uint32_t>(size),
                                 .cq_context = attributes->cq_context,
                                 .channel = provider_channel,
                                 .comp_vector = attributes->comp_vector,
                                 .wc_flags = attributes->wc_flags,
                                 .comp_mask = attributes->comp_mask,
                                 .parent_domain = has_domain ? attributes->parent_domain : nullptr};
    return create(&adjusted);
  };
  ibv_cq* cq = create_any_cq(*attributes, vendor.value_or(nullptr), create_adjusted);
  auto* extended = reinterpret_cast<ibv_cq_ex*>(cq);
  if (filter_of(cq) != nullptr) hook_cursor(extended);
  return extended;
}

ibv_cq* Device::create_any_cq(const ibv_cq_init_attr_ex& attributes,
                              const mlx5dv_cq_init_attr* vendor, const auto& create) {
  const auto entries = static_cast<int>(attributes.cqe);
  Channel* channel = Channel::behind(attributes.channel);
  ibv_comp_channel* provider_channel =
      channel != nullptr ? channel->provider_channel() : attributes.channel;
  if (is_inherited()) return create(entries, provider_channel, false);
  const std::optional<Obstacle> obstacle = obstacle_to_filtering(attributes, vendor);
  Owned<ibv_cq> cq(obstacle ? nullptr
                            : create(Headroom::entries_with_ours(entries), provider_channel, true));
  if (!cq) cq.reset(create(entries, provider_channel, !obstacle));
  if (!cq) return nullptr;

  CompletionQueue* filter = nullptr;
  std::unique_lock guard(supervisor_.mutex());
  try {
    if (obstacle) {
      obstacles_[cq.get()] = *obstacle;
    } else {
      auto owned =
          std::make_unique<CompletionQueue>(cq.get(), attributes.cqe, provider_, traits_,
                                            channel != nullptr ? &channel->route() : nullptr);
      filter = owned.get();
      cqs_.emplace(filter, std::move(owned));
    }
    if (channel != nullptr) channel->adopt(cq.get(), filter);
    tag_of(cq.get()).object = filter;
    return cq.release();
  } catch (const std::bad_alloc&) {
    cqs_.erase(filter);
    guard.unlock();
    cq.reset();
    errno = ENOMEM;
    return nullptr;
  }
}

// Another thread's CQ may get its address before our call returns, so we forget it first.
int Device::destroy_cq(ibv_cq* cq) {
  if (is_inherited()) return real_verbs().destroy_cq(cq);
  CompletionQueue* filter = filter_of(cq);
  Channel* channel = Channel::behind(cq->channel);
  std::unique_lock guard(supervisor_.mutex());
  if (filter != nullptr && !filter->close()) return errno = EBUSY;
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
  if (channel != nullptr) channel->restore(std::move(membership));
  return errno = error;
}

}  // namespace perf_shim
