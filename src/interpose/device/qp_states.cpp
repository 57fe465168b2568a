// A QP's changes of state, and its end.
#include <cerrno>

#include "perf_shim/backend/source_ports.hpp"
#include "perf_shim/base/hash.hpp"
#include "perf_shim/interpose/device.hpp"
#include "perf_shim/interpose/loader/loader.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

PeerId peer_at(const ibv_ah_attr& address) {
  PeerId peer(address.dlid);
  if (address.is_global != 0) std::ranges::copy(address.grh.dgid.raw, peer.bytes.begin());
  return peer;
}

}  // namespace

// Needs the supervisor's mutex.
void Device::follow(QpRecord& record, const ibv_qp_attr& attributes, int mask) try {
  if ((mask & IBV_QP_PORT) != 0) record.port_number = attributes.port_num;
  if ((mask & IBV_QP_AV) != 0) record.peer = peer_at(attributes.ah_attr);
  if ((mask & IBV_QP_MAX_QP_RD_ATOMIC) != 0) record.max_reads = attributes.max_rd_atomic;
  // The kernel deals a context's QPs out to the links of a bond in this order.
  if ((mask & IBV_QP_STATE) != 0 && attributes.qp_state == IBV_QPS_INIT)
    record.serial = initialised_qps_++;
  if (!record.route) return;
  Route& route = *record.route;
  route.peer = record.peer;
  route.max_reads = record.max_reads;
  if (route.port != nullptr || record.port_number == 0) return;
  const Link link = link_of(context_, record.port_number);
  route.link_bytes_per_ns = link.bytes_per_ns * link.count;
  route.serial = record.serial;
  route.port = &port_numbered(record.port_number);
} catch (const std::exception& error) {
  runtime_.tally.note_bypass({error.what()});
}

void Device::QpRecord::forget_work(bool destroyed) const {
  if (send.cq != nullptr) send.cq->forget_work_of(number, destroyed);
  if (receive.cq != nullptr && receive.cq != send.cq) receive.cq->forget_work_of(number, destroyed);
}

void Device::QpRecord::depart() {
  forget_work(true);
  for (const auto& [cq, entries] : {std::exchange(send, {}), std::exchange(receive, {})}) {
    if (cq != nullptr) cq->note_queue(-entries);
  }
}

int Device::modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  QueuePair* pair = pair_of(qp);
  const ibv_qp_state next = (mask & IBV_QP_STATE) != 0 ? attributes->qp_state : IBV_QPS_UNKNOWN;
  const auto modify = [&] {
    return keeping_hooks(qp, [&] { return modify_with_path(qp, attributes, mask); });
  };
  if (is_inherited()) return modify();
  if (pair != nullptr && next == IBV_QPS_RESET) pair->queue.freeze();
  // The provider holds the work from here on, and finishes a message that it has begun.
  if (pair != nullptr && next == IBV_QPS_SQD) pair->queue.stop();
  const int error = modify();

  const std::lock_guard guard(supervisor_.mutex());
  const auto found = qps_.find(qp);
  if (found == qps_.end()) return error;
  QpRecord& record = found->second;
  const auto entered = [&](ibv_qp_state state) { return error == 0 && next == state; };
  const auto failed_to_enter = [&](ibv_qp_state state) { return error != 0 && next == state; };
  if (error == 0) follow(record, *attributes, mask);
  if (entered(IBV_QPS_RESET)) {
    detach(record.counted());
    record.forget_work(false);
  }
  if (entered(IBV_QPS_RTS) || (failed_to_enter(IBV_QPS_SQD) && record.counted().port != nullptr)) {
    join_port(qp, record);
  }
  if (pair != nullptr && (entered(IBV_QPS_ERR) || failed_to_enter(IBV_QPS_RESET)))
    pair->queue.stop();
  if (pair != nullptr && next != IBV_QPS_RTS) attend(*pair);
  return error == 0 ? 0 : errno = error;
}

// A QP is connected before it has any traffic, so only a declared class can choose its priority.
Device::Priority Device::priority_for_path() {
  const Settings& settings = runtime_.settings;
  const TenantClass declared = settings.declared_class.value_or(TenantClass::idle);
  const auto traffic_class = settings.traffic_classes[static_cast<std::size_t>(declared)];
  const auto service_level = settings.service_levels[static_cast<std::size_t>(declared)];
  if (settings.mode == Mode::observe || !(traffic_class || service_level)) return {};
  if (!has_logged_priority_.exchange(true) && !is_inherited()) {
    runtime_.log.write("fabric_priority", {{"device", context_->device->name},
                                           {"class", name_of(declared)},
                                           {"traffic_class", traffic_class ? *traffic_class : -1},
                                           {"service_level", service_level ? *service_level : -1}});
  }
  return {traffic_class, service_level};
}

std::optional<std::uint16_t> Device::source_port_for(std::uint32_t remote_qp_number) {
  const Settings& settings = runtime_.settings;
  if (settings.spread_paths == SpreadPaths::no || settings.mode == Mode::observe)
    return std::nullopt;
  const std::array seed{runtime_.tenant.id, std::uint64_t{remote_qp_number}};
  const std::uint16_t port = next_source_port(stable_hash(std::as_bytes(std::span(seed))));
  if (!has_logged_spreading_.exchange(true) && !is_inherited()) {
    runtime_.log.write("spread_paths",
                       {{"device", context_->device->name}, {"first_source_port", port}});
    if (settings.spread_paths == SpreadPaths::move && settings.fabric_target_ns == 0)
      warn(
          {"spread_paths is move, but no path is timed without a fabric_target; paths stay as they "
           "were chosen"});
  }
  return port;
}

bool Device::is_roce_v2(const ibv_ah_attr& address) const {
  ibv_gid_entry entry{};
  return address.is_global != 0 &&
         loader::query_gid_entry(context_, address.port_num, address.grh.sgid_index, entry) &&
         entry.gid_type == IBV_GID_TYPE_ROCE_V2;
}

int Device::modify_with_path(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  if ((mask & IBV_QP_AV) == 0) return real_verbs().modify_qp(qp, attributes, mask);
  const auto [traffic_class, service_level] = priority_for_path();
  const bool may_spread = runtime_.settings.spread_paths != SpreadPaths::no &&
                          attributes->ah_attr.grh.flow_label == 0 &&
                          is_roce_v2(attributes->ah_attr);
  const auto source_port =
      may_spread ? source_port_for((mask & IBV_QP_DEST_QPN) != 0 ? attributes->dest_qp_num : 0)
                 : std::nullopt;
  // A move makes libmlx5 put its own ibv_wr_complete back, which another thread may be about to
  // call.
  if (QueuePair* pair = pair_of(qp))
    pair->flows()[Direction::outbound].may_move = source_port && !pair->builder;
  if (!traffic_class && !service_level && !source_port)
    return real_verbs().modify_qp(qp, attributes, mask);
  ibv_qp_attr adjusted = *attributes;
  if (source_port) adjusted.ah_attr.grh.flow_label = flow_label_for(*source_port);
  for (ibv_ah_attr* path : {&adjusted.ah_attr, &adjusted.alt_ah_attr}) {
    path->grh.traffic_class = traffic_class.value_or(path->grh.traffic_class);
    path->sl = service_level.value_or(path->sl);
  }
  return real_verbs().modify_qp(qp, &adjusted, mask);
}

void Device::join_port(ibv_qp* qp, QpRecord& record) try {
  if (counted_of(qp) == nullptr) return;
  Port& port = port_numbered(record.port_number);
  if (record.counted().port == nullptr) port.attach(record.counted(), record.peer, record.serial);
  if (record.unmanaged) return;
  record.pair->queue.start(
      {.limits = &port.limits(),
       .max_message_bytes = query_port(context_, record.port_number).max_msg_sz,
       .max_reads = record.max_reads});
} catch (const std::exception& error) {
  if (record.unmanaged) return runtime_.tally.note_bypass({error.what()});
  give_up(qp, record, {error.what()});
}

// Its requests go straight through from now on.
void Device::give_up(ibv_qp* qp, QpRecord& record, const Obstacle& obstacle) try {
  if (record.unmanaged) return;
  QueuePair& pair = *record.pair;
  record.unmanaged = std::make_unique<UnmanagedQp>(pair.queue.shape().caps.max_send_sge);
  Port* port = pair.port;
  pair.queue.stop();
  detach(pair);
  if (pair.builder) pair.builder->unhook();
  tag_of(qp).object = record.unmanaged.get();
  if (pair.builder) hook_setters(real_verbs().qp_to_qp_ex(qp), *record.unmanaged);
  count_unmanaged_qp(obstacle, true);
  if (port != nullptr) port->attach(*record.unmanaged, 0);
} catch (const std::bad_alloc&) {
  return;
}

void Device::expose(ibv_qp* qp, ibv_cq* cq) {
  if (qp == nullptr && cq == nullptr) return;
  Device* device = device_of(qp != nullptr ? qp->context : cq->context);
  if (device == nullptr || device->is_inherited()) return;
  const CancellationDeferred cancellation_deferred;
  const std::lock_guard guard(device->supervisor_.mutex());
  if (qp != nullptr && pair_of(qp) != nullptr)
    device->give_up(qp, device->qps_.at(qp), direct_access);
  CompletionQueue* filter = filter_of(cq);
  if (filter == nullptr || filter->is_exposed()) return;
  filter->expose();
  for (auto& [each, record] : device->qps_) {
    if (record.send.cq == filter) device->give_up(each, record, direct_access);
  }
}

int Device::query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial) {
  const int error = real_verbs().query_qp(qp, attributes, mask, initial);
  if (const QueuePair* pair = error == 0 ? pair_of(qp) : nullptr) {
    attributes->cap.max_send_wr = initial->cap.max_send_wr = pair->queue.shape().caps.max_send_wr;
  }
  return error;
}

// A job that asks of its own QPs assumes the same of its peers'.
int Device::query_data_in_order(ibv_qp* qp, ibv_wr_opcode opcode, std::uint32_t flags) {
  constexpr int whole_message = 1;  // our cuts keep the other promise, for aligned 128 bytes
  const int answer = real_verbs().query_qp_data_in_order(qp, opcode, flags);
  if (answer == EOPNOTSUPP) return 0;
  if ((answer & whole_message) != 0 && opcode != IBV_WR_SEND) {
    in_order_was_promised[direction_of({.opcode = opcode})] = true;
  }
  return answer;
}

// The mlx5 back end extends QPs that the application created as plain ones.
ibv_qp_ex* Device::extended_qp(ibv_qp* qp) {
  const QueuePair* pair = pair_of(qp);
  return pair != nullptr && !pair->builder ? nullptr : real_verbs().qp_to_qp_ex(qp);
}

// Another thread's QP may get its address before our call returns, so we forget it first.
int Device::destroy_qp(ibv_qp* qp) {
  if (is_inherited()) return real_verbs().destroy_qp(qp);
  std::unique_lock guard(supervisor_.mutex());
  auto node = qps_.extract(qp);
  if (!node) {
    guard.unlock();
    return real_verbs().destroy_qp(qp);
  }
  const auto departure = departures_.insert(std::move(node));
  QpRecord& record = departure->second;
  if (record.pair) record.pair->queue.freeze();
  detach(record.counted());
  note_unpaced(record, false);

  // It can wait for another thread to acknowledge an event, so we hold no lock.
  guard.unlock();
  const int error = real_verbs().destroy_qp(qp);
  guard.lock();

  if (error == 0) {
    record.depart();
    departures_.erase(departure);
    return 0;
  }
  if (record.pair) record.pair->queue.stop();
  qps_.insert(departures_.extract(departure));
  return errno = error;
}

}  // namespace perf_shim
