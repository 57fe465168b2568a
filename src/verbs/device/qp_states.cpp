// A QP's changes of state, and its end.
#include <algorithm>
#include <cerrno>

#include "perf_shim/base/hash.hpp"
#include "perf_shim/verbs/device.hpp"

namespace perf_shim {
namespace {

void detach(QueuePair& qp) {
  if (Port* port = qp.port) port->detach(qp);
}

std::uint64_t peer_at(const ibv_ah_attr& address) {
  if (address.is_global == 0) return address.dlid;
  return stable_hash(std::as_bytes(std::span(address.grh.dgid.raw)));
}

int change_state(QueuePair* pair, ibv_qp_state next, const std::function<int()>& modify) {
  const bool swaps_calls =
      pair != nullptr && pair->builder && (next == IBV_QPS_RESET || next == IBV_QPS_RTS);
  return swaps_calls ? pair->builder->change_state(modify) : modify();
}

}  // namespace

// The kernel can reuse a number while another thread is still clearing up after its last owner.
void Device::finish_departure_of(std::uint32_t qp_number) {
  for (Departure& departure : departures_) {
    if (departure.qp_number == qp_number) finish(departure);
  }
}

void Device::finish(Departure& departure) {
  if (std::exchange(departure.finished, true)) return;
  forget_work(departure.send_cq, departure.receive_cq, departure.qp_number, true);
  qps_.erase(departure.pair);
}

int Device::modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  QueuePair* pair = find(qp);
  const ibv_qp_state next = (mask & IBV_QP_STATE) != 0 ? attributes->qp_state : IBV_QPS_UNKNOWN;
  if (pair != nullptr && next == IBV_QPS_RESET) pair->queue.freeze();
  // The provider holds the work from here on, and finishes a message that it has begun.
  if (pair != nullptr && next == IBV_QPS_SQD) pair->queue.stop();

  const auto modify = [&] { return modify_with_priority(qp, attributes, mask); };
  const int error = change_state(pair, next, std::cref(modify));
  const std::lock_guard guard(supervisor_.mutex());
  if (error == 0 && next == IBV_QPS_RESET) {
    if (pair != nullptr) detach(*pair);
    forget_work(find(qp->send_cq), find(qp->recv_cq), qp->qp_num, false);
  }
  if (PassedQp* passed = error == 0 ? find_passed(qp) : nullptr)
    follow_passed(*passed, *attributes, mask);
  if (pair == nullptr) return error;

  ManagedQp& managed = qps_.at(pair);
  if (error == 0) {
    Connection& connection = managed.connection;
    if ((mask & IBV_QP_PORT) != 0) connection.port_number = attributes->port_num;
    if ((mask & IBV_QP_AV) != 0) connection.peer = peer_at(attributes->ah_attr);
    if ((mask & IBV_QP_MAX_QP_RD_ATOMIC) != 0) connection.max_reads = attributes->max_rd_atomic;
  }
  if (next == (error == 0 ? IBV_QPS_ERR : IBV_QPS_RESET)) {
    pair->queue.stop();  // the backlog flushes, or the reset did not happen
  } else if (error == 0 ? next == IBV_QPS_RTS : next == IBV_QPS_SQD && pair->port != nullptr) {
    start_scheduling(managed);
  }
  if (next != IBV_QPS_RTS) attend(*pair);
  return error == 0 ? 0 : errno = error;
}

// A QP is connected before it has any traffic, so only a declared class can choose its priority.
int Device::modify_with_priority(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  const Settings& settings = runtime_.settings();
  const TenantClass declared = settings.declared_class.value_or(TenantClass::idle);
  const auto traffic_class = settings.traffic_classes[static_cast<std::size_t>(declared)];
  const auto service_level = settings.service_levels[static_cast<std::size_t>(declared)];
  if ((mask & IBV_QP_AV) == 0 || settings.mode == Mode::observe ||
      !(traffic_class || service_level)) {
    return real_verbs().modify_qp(qp, attributes, mask);
  }
  ibv_qp_attr adjusted = *attributes;
  for (ibv_ah_attr* path : {&adjusted.ah_attr, &adjusted.alt_ah_attr}) {
    path->grh.traffic_class = traffic_class.value_or(path->grh.traffic_class);
    path->sl = service_level.value_or(path->sl);
  }
  if (!has_logged_priority_.exchange(true)) {
    runtime_.log().write("fabric_priority",
                         {{"device", context_->device->name},
                          {"class", name_of(declared)},
                          {"traffic_class", traffic_class ? *traffic_class : -1},
                          {"service_level", service_level ? *service_level : -1}});
  }
  return real_verbs().modify_qp(qp, &adjusted, mask);
}

void Device::follow_passed(PassedQp& passed, const ibv_qp_attr& attributes, int mask) try {
  if ((mask & IBV_QP_PORT) != 0) passed.port_number = attributes.port_num;
  if ((mask & IBV_QP_STATE) != 0 && attributes.qp_state == IBV_QPS_RTS) {
    passed.port = &port_numbered(passed.port_number);
  }
} catch (const std::exception& error) {
  runtime_.tally().note_bypass(error.what(), Obstacle{}.fix);
}

void Device::start_scheduling(ManagedQp& managed) try {
  if (managed.is_given_up) return;
  QueuePair& pair = *managed.pair;
  const Connection& connection = managed.connection;
  const ibv_port_attr port_attributes = query_port(context_, connection.port_number);
  if (pair.port == nullptr) port_numbered(connection.port_number).attach(pair, connection.peer);
  pair.queue.start({.lanes = &pair.port.load()->direct_lanes(),
                    .max_message_bytes = port_attributes.max_msg_sz,
                    .max_reads = connection.max_reads});
} catch (const std::exception& error) {
  give_up(managed, {error.what()});
}

// Its requests go straight through from now on.
void Device::give_up(ManagedQp& managed, const Obstacle& obstacle) {
  if (std::exchange(managed.is_given_up, true)) return;
  managed.pair->queue.stop();
  detach(*managed.pair);
  count_unmanaged_qp(obstacle, true);
}

void Device::expose(ibv_qp* qp, ibv_cq* cq) {
  const std::lock_guard guard(supervisor_.mutex());
  if (QueuePair* pair = qp != nullptr ? find(qp) : nullptr) give_up(qps_.at(pair), direct_access);
  CompletionQueue* filter = find(cq);
  if (filter == nullptr || filter->is_exposed()) return;
  filter->expose();
  for (auto& [pair, managed] : qps_) {
    const bool is_leaving = std::ranges::count(departures_, pair, &Departure::pair) > 0;
    if (&pair->send_cq == filter && !is_leaving) give_up(managed, direct_access);
  }
}

// The kernel may give the handle to another thread before our call returns, so we forget it first.
int Device::destroy_qp(ibv_qp* qp) {
  QueuePair* pair = find(qp);
  PassedQp* passed = find_passed(qp);
  std::unique_lock guard(supervisor_.mutex());
  try {
    departures_.push_front({qp->qp_num, pair, find(qp->send_cq), find(qp->recv_cq)});
  } catch (const std::bad_alloc&) {
    return errno = ENOMEM;
  }
  const auto departure = departures_.begin();
  if (passed != nullptr) passed_table_.set(qp->handle, nullptr);
  if (pair != nullptr) {
    qp_shortcuts.remove(qp);
    qp_table_.set(qp->handle, nullptr);
    pair->queue.freeze();
    detach(*pair);
  }

  // It can wait for another thread to acknowledge an event, so we hold no lock.
  guard.unlock();
  const int error = real_verbs().destroy_qp(qp);
  guard.lock();

  if (error == 0) {
    finish(*departure);
    passed_qps_.erase(passed);
  } else if (passed != nullptr) {
    passed_table_.set(qp->handle, passed);
  } else if (pair != nullptr) {
    qp_table_.set(qp->handle, pair);
    pair->queue.stop();
  }
  departures_.erase(departure);
  return error == 0 ? 0 : errno = error;
}

void Device::forget_work(CompletionQueue* send_cq, CompletionQueue* receive_cq,
                         std::uint32_t qp_number, bool destroyed) {
  // Another thread may have destroyed them as soon as the QP was gone.
  if (cqs_.contains(send_cq)) send_cq->forget_work_of(qp_number, destroyed);
  if (receive_cq != send_cq && cqs_.contains(receive_cq)) {
    receive_cq->forget_work_of(qp_number, destroyed);
  }
}

}  // namespace perf_shim
