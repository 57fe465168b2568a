// What stands in an interface's table in place of the transport's operations.
#include "perf_shim/ucx/hooks.hpp"

#include "perf_shim/interpose/hooks.hpp"
#include "perf_shim/ucx/interface.hpp"

namespace perf_shim::ucx {
namespace {

Interface& interface_of(Table* table) { return *static_cast<Interface*>(table->accept); }

std::uint64_t length_of(std::span<const Iov> iovs) {
  std::uint64_t bytes = 0;
  for (const Iov& iov : iovs) bytes += iov.length * iov.count;
  return bytes;
}

// Each tells a send's length from its result and its arguments.
template <std::size_t Index>
constexpr auto argument = [](auto /*result*/, auto... arguments) -> std::uint64_t {
  return std::get<Index>(std::tuple(arguments...));
};
template <std::size_t Index>
constexpr auto list_at = [](auto /*result*/, auto... arguments) {
  const std::tuple all(arguments...);
  return length_of({std::get<Index>(all), std::get<Index + 1>(all)});
};
constexpr auto packed = [](ssize_t result, auto... /*arguments*/) {
  return static_cast<std::uint64_t>(result);
};
constexpr auto one_word = [](auto... /*all*/) { return sizeof(std::uint64_t); };

template <auto Operation, const auto& Length, Direction Way, class Result, class... Arguments>
[[gnu::always_inline]] inline Result pass_counted(Handle* handle, Arguments... arguments) {
  Interface& interface = interface_of(handle->table);
  const Result result = (interface.real.*Operation)(handle, arguments...);
  if (result >= 0) [[likely]]
    interface.count(Way, Length(result, arguments...));
  return result;
}

// Apart, so that the common case saves fewer registers.
template <auto Operation, const auto& Length, Direction Way, class Result, class... Arguments>
[[gnu::noinline]] Result send_beside_held(Handle* handle, Arguments... arguments) {
  if (interface_of(handle->table).refuses_sends(handle)) return static_cast<Result>(no_resource);
  return pass_counted<Operation, Length, Way, Result>(handle, arguments...);
}

template <auto Operation, const auto& Length, Direction Way, class Result, class... Arguments>
Result send_counted(Handle* handle, Arguments... arguments) {
  if (interface_of(handle->table).is_holding()) [[unlikely]]
    return send_beside_held<Operation, Length, Way, Result>(handle, arguments...);
  return pass_counted<Operation, Length, Way, Result>(handle, arguments...);
}

template <auto Operation, const auto& Length, Direction Way = Direction::outbound>
void hook_send(Table& table) {
  replace_if_present(table.*Operation, send_counted<Operation, Length, Way>);
}

template <Direction Way>
Status send_zero_copy(Handle* handle, const Iov* iovs, std::size_t count,
                      std::uint64_t remote_address, Word remote_key, Completion* completion) {
  return interface_of(handle->table)
      .send(handle,
            {Way, {iovs, count}, length_of({iovs, count}), remote_address, remote_key, completion});
}

void hook_sends(Table& table) {
  table.put_zcopy = send_zero_copy<Direction::outbound>;
  table.get_zcopy = send_zero_copy<Direction::inbound>;
  hook_send<&Table::put_short, argument<1>>(table);
  hook_send<&Table::put_bcopy, packed>(table);
  hook_send<&Table::get_short, argument<1>, Direction::inbound>(table);
  hook_send<&Table::get_bcopy, argument<2>, Direction::inbound>(table);
  hook_send<&Table::am_short, argument<3>>(table);
  hook_send<&Table::am_short_iov, list_at<1>>(table);
  hook_send<&Table::am_bcopy, packed>(table);
  hook_send<&Table::am_zcopy, list_at<3>>(table);
  hook_send<&Table::atomic_cswap64, one_word>(table);
  hook_send<&Table::atomic_cswap32, one_word>(table);
  hook_send<&Table::atomic32_post, one_word>(table);
  hook_send<&Table::atomic64_post, one_word>(table);
  hook_send<&Table::atomic32_fetch, one_word>(table);
  hook_send<&Table::atomic64_fetch, one_word>(table);
  hook_send<&Table::tag_eager_short, argument<2>>(table);
  hook_send<&Table::tag_eager_bcopy, packed>(table);
  hook_send<&Table::tag_eager_zcopy, list_at<2>>(table);
  hook_send<&Table::tag_rndv_zcopy, list_at<3>>(table);
  hook_send<&Table::tag_rndv_request, argument<2>>(table);
}

void hook_endpoints(Table& table) {
  table.create = [](const void* parameters, Handle** made) {
    const CancellationDeferred cancellation_deferred;
    return interface_of(static_cast<const EndpointParameters*>(parameters)->table)
        .create(parameters, made);
  };
  table.destroy = [](Handle* handle) { interface_of(handle->table).destroy(handle); };
  table.pending_add = [](Handle* handle, Pending* request, unsigned flags) {
    Interface& interface = interface_of(handle->table);
    Endpoint* endpoint = interface.find(handle);
    return endpoint != nullptr ? endpoint->add_pending(request, flags)
                               : interface.real.pending_add(handle, request, flags);
  };
  table.pending_purge = [](Handle* handle, Purged purged, void* its_argument) {
    Interface& interface = interface_of(handle->table);
    Endpoint* endpoint = interface.find(handle);
    endpoint != nullptr ? endpoint->purge(purged, its_argument)
                        : interface.real.pending_purge(handle, purged, its_argument);
  };
  table.flush = [](Handle* handle, unsigned flags, Completion* completion) {
    Interface& interface = interface_of(handle->table);
    Endpoint* endpoint = interface.is_holding() ? interface.find(handle) : nullptr;
    return endpoint != nullptr ? endpoint->flush(flags, completion)
                               : interface.real.flush(handle, flags, completion);
  };
  table.fence = [](Handle* handle, unsigned flags) {
    Interface& interface = interface_of(handle->table);
    if (Endpoint* endpoint = interface.find(handle)) endpoint->note_fence();
    return interface.real.fence(handle, flags);
  };
}

void hook_interface(Table& table) {
  table.flush_all = [](Table* self, unsigned flags, Completion* completion) {
    // The transport asserts that this operation is its own.
    const auto ours = std::exchange(self->fence_all, interface_of(self).real.fence_all);
    const Status status = interface_of(self).real.flush_all(self, flags, completion);
    self->fence_all = ours;
    return status == ok && interface_of(self).is_holding() ? in_progress : status;
  };
  table.fence_all = [](Table* self, unsigned flags) {
    interface_of(self).note_fence();
    return interface_of(self).real.fence_all(self, flags);
  };
  // The worker's loop does not come this way, but one that waits for `arm` does.
  table.progress = [](Table* self) {
    const unsigned moved = interface_of(self).real.progress(self);
    return moved + interface_of(self).progress();
  };
  table.arm = [](Table* self, unsigned events) {
    return interface_of(self).is_holding() ? busy : interface_of(self).real.arm(self, events);
  };
  table.close = [](Table* self) {
    const CancellationDeferred cancellation_deferred;
    const Table real = interface_of(self).real;
    delete &interface_of(self);
    *self = real;
    self->close(self);
  };
}

}  // namespace

void hook(Table& table, void* worker, const Library& library) {
  table.accept = new Interface(table, worker, library);
  hook_sends(table);
  hook_endpoints(table);
  hook_interface(table);
}

}  // namespace perf_shim::ucx
