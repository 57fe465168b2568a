#include "perf_shim/queue/channel.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/base/posix.hpp"

namespace perf_shim {

namespace {

// A facade counts its CQs from here, which tells it from a channel of the provider's.
constexpr int facade_references = 1 << 30;

}  // namespace

Channel::Channel(ibv_comp_channel* provider_channel, const EventRoute::Commons& commons)
    : provider_channel_(provider_channel),
      route_(provider_channel->fd, commons, this),
      facade_{{provider_channel->context, route_.application_descriptor(), facade_references},
              this} {
  sem_init(&wake_ups_, 0, 0);
}

// The count may be changing, but never across that bound.
[[gnu::no_sanitize_thread]] Channel* Channel::behind(const ibv_comp_channel* channel) {
  const bool is_facade = channel != nullptr && channel->refcnt >= facade_references;
  return is_facade ? static_cast<const Facade*>(channel)->owner : nullptr;
}

void Channel::adopt(ibv_cq* cq, CompletionQueue* filter) {
  const std::lock_guard guard(mutex_);
  if (!unread_.reserve(static_cast<std::uint32_t>(members_.size()) + 1)) throw std::bad_alloc();
  members_[cq] = {cq, filter};
  // Applications read cq->channel, and libibverbs counts the CQ out of it on destruction.
  pthread_mutex_lock(&facade_.context->mutex);
  cq->channel = &facade_;
  ++facade_.refcnt;
  --provider_channel_->refcnt;
  pthread_mutex_unlock(&facade_.context->mutex);
}

Channel::Membership Channel::remove(ibv_cq* cq) {
  const std::lock_guard guard(mutex_);
  Membership membership = members_.extract(cq);
  if (membership && membership.mapped().unread_events > 0) {
    unread_.erase_if([&](const Member* member) { return member->cq == cq; });
    if (unread_.empty()) route_.lower_mailbox();
  }
  return membership;
}

void Channel::restore(Membership membership) {
  if (!membership) return;
  const std::lock_guard guard(mutex_);
  Member& member = members_.insert(std::move(membership)).position->second;
  push_events(member.cq, std::exchange(member.unread_events, 0));
}

bool Channel::has_cqs() {
  pthread_mutex_lock(&facade_.context->mutex);
  const bool referenced = facade_.refcnt > facade_references || provider_channel_->refcnt > 0;
  pthread_mutex_unlock(&facade_.context->mutex);
  return referenced;
}

int Channel::get_event(ibv_cq** cq, void** cq_context) {
  const bool blocking = (fcntl(facade_.fd, F_GETFL) & O_NONBLOCK) == 0;
  std::unique_lock guard(mutex_);
  ibv_cq* event = nullptr;
  while (event == nullptr) {
    const bool could_absorb = route_.thread_may_read();
    absorb_locked();
    event = pop_event();
    if (provider_error_ == 0) consider_direct_route();
    if (event != nullptr) break;
    if (provider_error_ != 0) {
      errno = provider_error_;
      return -1;
    }
    if (blocking && !route_.is_mediated() && !only_provider_can_wake()) route_.mediate();
    if (route_.begin_direct_read(blocking)) {
      if (!read_directly(guard, event)) return -1;
    } else if (!blocking && !could_absorb && route_.thread_may_read()) {
      continue;
    } else if (!blocking) {
      errno = EAGAIN;
      return -1;
    } else if (!await_mailbox(guard)) {
      return -1;
    }
  }
  // We acknowledge every provider event as we read it. Taking one back leaves the application's
  // own acknowledgement as what ibv_destroy_cq waits for.
  real_verbs().ack_cq_events(event, ~0U);
  *cq = event;
  *cq_context = event->cq_context;
  return 0;
}

// A thread that sleeps on the provider's descriptor does not see the mailbox.
bool Channel::only_provider_can_wake() {
  constexpr std::size_t most_to_ask = 16;
  return !route_.has_direct_reader() && members_.size() <= most_to_ask &&
         std::ranges::none_of(members_, [](const auto& member) {
           return member.second.filter != nullptr && member.second.filter->may_raise_event_itself();
         });
}

// Sets `event` if the provider's event is one for the application.
bool Channel::read_directly(std::unique_lock<std::mutex>& guard, ibv_cq*& event) {
  ibv_cq* cq = nullptr;
  {
    guard.unlock();
    const ScopeExit relock([&] {
      route_.end_direct_read();
      guard.lock();
    });
    void* context = nullptr;
    if (real_verbs().get_cq_event(provider_channel_, &cq, &context) != 0) return false;
  }
  if (const int events = filter_event(cq); events > 0) {
    event = cq;
    push_events(cq, events - 1);
  }
  return true;
}

bool Channel::await_mailbox(std::unique_lock<std::mutex>& guard) {
  ++sleepers_;
  guard.unlock();
  const ScopeExit relock([&] {
    guard.lock();
    --sleepers_;
  });
  return sem_wait(&wake_ups_) == 0;
}

// The detour through our thread costs a wake-up per event, so it ends with the need for it.
void Channel::consider_direct_route() {
  constexpr std::int64_t calm_ns = 1_ms;
  if (!route_.is_mediated() || sleepers_ > 0) return;
  const std::int64_t now_ns = monotonic_ns();
  if (now_ns < next_route_check_ns_) return;
  next_route_check_ns_ = now_ns + calm_ns;
  route_.try_direct([&] {
    return std::ranges::all_of(members_, [](const auto& member) {
      return member.second.filter == nullptr || member.second.filter->headroom().is_unused();
    });
  });
}

void Channel::raise_event(ibv_cq* cq) {
  const std::lock_guard guard(mutex_);
  push_events(cq, 1);
}

void Channel::absorb_events() {
  const std::lock_guard guard(mutex_);
  absorb_locked();
}

// One at a time: on a busy CQ the next event is always there, and others want the lock.
void Channel::absorb_locked() {
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  if (!route_.thread_may_read() || provider_error_ != 0) return;
  if (real_verbs().get_cq_event(provider_channel_, &cq, &context) == 0) {
    push_events(cq, filter_event(cq));
  } else if (errno != EAGAIN && errno != EINTR) {
    // The device is gone. The mailbox stays raised, so that every sleeper learns of it.
    provider_error_ = errno;
    route_.abandon_provider();
    raise_mailbox();
  }
}

void Channel::raise_mailbox() {
  route_.raise_mailbox();
  for (int sleeper = 0; sleeper < sleepers_; ++sleeper) sem_post(&wake_ups_);
}

int Channel::filter_event(ibv_cq* cq) {
  const auto member = members_.find(cq);
  int events = 0;
  if (member != members_.end()) {
    CompletionQueue* filter = member->second.filter;
    events = filter != nullptr ? filter->filter_event() : 1;
  }
  real_verbs().ack_cq_events(cq, 1);
  return route_.next_event_was_shown() && member != members_.end() ? std::max(events, 1) : events;
}

void Channel::push_events(ibv_cq* cq, int count) {
  const auto found = members_.find(cq);
  if (count == 0 || found == members_.end()) return;
  Member& member = found->second;
  if (unread_.empty()) raise_mailbox();
  if (member.unread_events == 0) unread_.push_back() = &member;
  member.unread_events += count;
}

ibv_cq* Channel::pop_event() {
  if (unread_.empty()) return nullptr;
  Member& member = *unread_.front();
  if (--member.unread_events == 0) unread_.pop_front();
  if (unread_.empty()) route_.lower_mailbox();
  return member.cq;
}

}  // namespace perf_shim
