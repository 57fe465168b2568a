// The life of QPs.
#include <algorithm>
#include <cerrno>
#include <system_error>

#include "perf_shim/base/hash.hpp"
#include "perf_shim/provider/owned.hpp"
#include "perf_shim/verbs/device.hpp"

namespace perf_shim {
namespace {

constexpr std::string_view cannot_send = "it has no send queue";

void attend(QueuePair& qp) {
  if (Port* port = qp.port) port->attend(qp);
}

void detach(QueuePair& qp) {
  if (Port* port = qp.port) port->detach(qp);
}

std::uint64_t peer_at(const ibv_ah_attr& address) {
  if (address.is_global == 0) return address.dlid;
  return stable_hash(std::as_bytes(std::span(address.grh.dgid.raw)));
}

}  // namespace

ibv_qp* Device::create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  const std::string_view obstacle = obstacle_to_managing(pd, *attributes);
  if (!obstacle.empty()) return pass_through(real_verbs().create_qp(pd, attributes), obstacle);
  try {
    return create_managed_qp(pd, *attributes);
  } catch (const std::exception& error) {
    // If the request itself is wrong, this gives the provider's own error.
    return pass_through(real_verbs().create_qp(pd, attributes), error.what());
  }
}

std::string_view Device::obstacle_to_managing(ibv_pd* pd, const ibv_qp_init_attr& attributes) {
  if (attributes.qp_type != IBV_QPT_RC) return "only RC QPs are scheduled";
  if (attributes.cap.max_send_wr == 0 || attributes.send_cq == nullptr) return cannot_send;
  if (attributes.cap.max_send_sge > Batch::sge_capacity) return "its scatter lists are too long";
  if (find(attributes.send_cq) == nullptr) {
    return "its CQ was made by ibv_create_cq_ex, or could not be enlarged or given a channel";
  }
  const std::lock_guard guard(supervisor_.mutex());
  if (runtime_.provider_locks_are_off() || thread_domain_pds_.contains(pd)) {
    return "the provider's locks are off (a thread domain, or MLX5_SINGLE_THREADED)";
  }
  return {};
}

ibv_qp* Device::pass_through(ibv_qp* qp, std::string_view reason) {
  if (qp == nullptr) return nullptr;
  const std::lock_guard guard(supervisor_.mutex());
  finish_departure_of(qp->qp_num);
  runtime_.tally().count_unmanaged_qp(context_->device->name, reason,
                                      qp->qp_type == IBV_QPT_RC && reason != cannot_send);
  return qp;
}

ibv_qp* Device::create_managed_qp(ibv_pd* pd, ibv_qp_init_attr& attributes) {
  {
    const std::lock_guard guard(supervisor_.mutex());
    supervisor_.start();
  }
  const NativeCaps native = native_caps(pd, attributes);
  ibv_qp_cap caps = native.at_creation;
  caps.max_send_wr = native.depth;
  ibv_qp_init_attr enlarged = attributes;
  // One more for the last piece of a failed request, which flushes after its slot was freed.
  const std::uint32_t own_slots = caps.max_send_wr + 1;
  enlarged.cap.max_send_wr = own_slots + backend().extra_slots();
  enlarged.sq_sig_all = 0;
  Owned<ibv_qp> qp = own(backend().create_qp(pd, enlarged), "cannot enlarge its send queue");

  CompletionQueue& send_cq = *find(attributes.send_cq);
  auto owned = std::make_unique<QueuePair>(
      backend().make_sender(qp.get(), provider_.ops.post_send),
      SendQueue::Shape{
          .caps = caps,
          .extra_slots = std::min(enlarged.cap.max_send_wr - own_slots, Headroom::capacity / 2),
          .signal_all = attributes.sq_sig_all != 0,
          .split_immediate = runtime_.settings().split_immediate,
          .traits = traits_},
      send_cq.headroom(), send_cq, backend());
  QueuePair* pair = owned.get();

  const std::lock_guard guard(supervisor_.mutex());
  finish_departure_of(qp->qp_num);
  qp_table_.set(qp->handle, nullptr);
  qps_[pair].pair = std::move(owned);
  try {
    send_cq.add(*pair);
  } catch (const std::bad_alloc&) {
    qps_.erase(pair);
    throw;
  }
  qp_table_.set(qp->handle, pair);
  qp_shortcuts.add(qp.get(), pair);
  runtime_.tally().count_managed_qp(backend().name());
  attributes.cap = native.at_creation;
  return qp.release();
}

// Providers round each in their own way, so we ask, once per shape.
Device::NativeCaps Device::native_caps(ibv_pd* pd, ibv_qp_init_attr attributes) {
  const ibv_qp_cap& asked = attributes.cap;
  const std::array key{asked.max_send_wr,     asked.max_recv_wr,
                       asked.max_send_sge,    asked.max_recv_sge,
                       asked.max_inline_data, attributes.srq != nullptr ? 1U : 0U};
  std::unique_lock guard(supervisor_.mutex());
  if (const auto known = native_caps_.find(key); known != native_caps_.end()) return known->second;
  guard.unlock();
  ibv_qp_attr current{};
  ibv_qp_init_attr queried{};
  real_verbs().query_qp(own(real_verbs().create_qp(pd, &attributes), "cannot create it").get(),
                        &current, IBV_QP_CAP, &queried);
  guard.lock();
  return native_caps_[key] = {attributes.cap,
                              std::max(attributes.cap.max_send_wr, queried.cap.max_send_wr)};
}

Backend& Device::backend() {
  const std::lock_guard guard(backend_mutex_);
  if (!backend_) backend_ = runtime_.backends().choose(context_);
  return *backend_;
}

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

  const int error = real_verbs().modify_qp(qp, attributes, mask);
  const std::lock_guard guard(supervisor_.mutex());
  if (error == 0 && next == IBV_QPS_RESET) {
    if (pair != nullptr) detach(*pair);
    forget_work(find(qp->send_cq), find(qp->recv_cq), qp->qp_num, false);
  }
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

void Device::start_scheduling(ManagedQp& managed) try {
  QueuePair& pair = *managed.pair;
  const Connection& connection = managed.connection;
  const ibv_port_attr port_attributes = query_port(context_, connection.port_number);
  if (pair.port == nullptr) {
    Port& port = supervisor_.port(
        {.board_key = board_key(be64toh(attributes_.node_guid), connection.port_number),
         .device = context_->device->name,
         .number = connection.port_number});
    ports_[connection.port_number] = &port;
    port.attach(pair, connection.peer);
  }
  pair.queue.start({.lanes = &pair.port.load()->direct_lanes(),
                    .max_message_bytes = port_attributes.max_msg_sz,
                    .max_reads = connection.max_reads});
} catch (const std::exception& error) {
  runtime_.tally().count_unmanaged_qp(context_->device->name, error.what(), true);
}

// The kernel may give the handle to another thread before our call returns, so we forget it first.
int Device::destroy_qp(ibv_qp* qp) {
  QueuePair* pair = find(qp);
  std::unique_lock guard(supervisor_.mutex());
  try {
    departures_.push_front({qp->qp_num, pair, find(qp->send_cq), find(qp->recv_cq)});
  } catch (const std::bad_alloc&) {
    return errno = ENOMEM;
  }
  const auto departure = departures_.begin();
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
