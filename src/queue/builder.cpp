#include "perf_shim/queue/builder.hpp"

#include <algorithm>
#include <cstring>

namespace perf_shim {
namespace {

constexpr int not_express = -1;

int decline_express(ibv_qp* /*qp*/, ibv_send_wr* /*wr*/, ibv_send_wr** /*bad_wr*/) {
  return not_express;
}

bool has_inline_data(const ibv_send_wr& wr) {
  return (wr.send_flags & IBV_SEND_INLINE) != 0 && wr.num_sge > 0;
}

}  // namespace

Builder::Builder(ibv_qp_ex* qp, SendQueue& queue) : qp_(qp), queue_(queue), last_wr_id_(qp->wr_id) {
  // An older provider's structure ends before the last pointer.
  const bool is_whole = (queue.shape().operations & IBV_QP_EX_WITH_ATOMIC_WRITE) != 0;
  std::memcpy(&provider_, qp, is_whole ? sizeof *qp : offsetof(ibv_qp_ex, wr_atomic_write));
  queue.call_through(provider_);
}

int Builder::change_state(const std::function<int()>& modify) {
  std::unique_lock guard(queue_.extended_fields_lock(), std::defer_lock);
  if (thread_.load(std::memory_order_relaxed) != pthread_self()) guard.lock();
  const auto ours = qp_->wr_complete;
  const int error = modify();
  if (qp_->wr_complete != ours) provider_.wr_complete = std::exchange(qp_->wr_complete, ours);
  return error;
}

void Builder::start() {
  queue_.extended_fields_lock().lock();
  thread_.store(pthread_self(), std::memory_order_relaxed);
  uses_fields_unlocked_ |= qp_->wr_id != last_wr_id_;
  queue_.lend_extended_fields(uses_fields_unlocked_ ? SendQueue::no_thread : pthread_self());
}

void Builder::finish() {
  chain_.clear();
  sges_.clear();
  inline_data_.clear();
  is_linked_ = false;
  error_ = 0;
  last_wr_id_ = qp_->wr_id;
  thread_.store({}, std::memory_order_relaxed);
  queue_.extended_fields_lock().unlock();
}

// False after any error.
template <class T>
bool Builder::make_room(std::vector<T>& list, std::size_t count) try {
  if (error_ == 0 && list.capacity() - list.size() < count) [[unlikely]] {
    list.reserve(2 * list.size() + count);
  }
  return error_ == 0;
} catch (const std::bad_alloc&) {
  error_ = ENOMEM;
  return false;
}

ibv_send_wr& Builder::add(ibv_wr_opcode opcode) {
  const SendQueue::Shape& shape = queue_.shape();
  if (chain_.size() == shape.caps.max_send_wr) error_ = shape.traits.overfull_batch_error();
  if (!make_room(chain_, 1)) return discarded_;
  static constexpr ibv_send_wr blank{};
  chain_.push_back(blank);
  ibv_send_wr& wr = chain_.back();
  wr.wr_id = qp_->wr_id;
  wr.opcode = opcode;
  wr.send_flags = qp_->wr_flags & ~unsigned{IBV_SEND_INLINE};
  return wr;
}

void Builder::set_sges(std::span<const ibv_sge> sges) {
  const SendQueue::Shape& shape = queue_.shape();
  if (sges.size() > shape.caps.max_send_sge) error_ = shape.traits.overfull_batch_error();
  if (chain_.empty() || !make_room(sges_, sges.size())) return;
  chain_.back().sg_list = reinterpret_cast<ibv_sge*>(sges_.size());
  chain_.back().num_sge = static_cast<int>(sges.size());
  for (const ibv_sge& sge : sges) sges_.push_back(sge);
}

// The caller may reuse its buffers as soon as this returns.
void Builder::set_inline_data(std::span<const ibv_data_buf> buffers) {
  const SendQueue::Shape& shape = queue_.shape();
  ibv_sge joined{.addr = inline_data_.size()};
  for (const ibv_data_buf& buffer : buffers) {
    if (buffer.length > shape.caps.max_inline_data - joined.length) {
      error_ = shape.traits.overfull_batch_error();
    }
    if (!make_room(inline_data_, buffer.length)) return;
    const auto* data = static_cast<const char*>(buffer.addr);
    inline_data_.insert(inline_data_.end(), data, data + buffer.length);
    joined.length += static_cast<std::uint32_t>(buffer.length);
  }
  set_sges({&joined, joined.length > 0 ? 1U : 0U});
  if (error_ == 0 && !chain_.empty()) chain_.back().send_flags |= IBV_SEND_INLINE;
}

void Builder::link() {
  if (std::exchange(is_linked_, true)) return;
  for (ibv_send_wr& wr : chain_) {
    wr.next = &wr + 1;
    wr.sg_list = sges_.data() + reinterpret_cast<std::uintptr_t>(wr.sg_list);
    if (has_inline_data(wr))
      wr.sg_list->addr += reinterpret_cast<std::uintptr_t>(inline_data_.data());
  }
  chain_.back().next = nullptr;
}

SendQueue::Posted Builder::post() {
  if (error_ != 0 || chain_.empty()) return {.error = error_};
  link();
  ibv_send_wr* bad_wr = nullptr;
  const int error = queue_.post_express<decline_express>(&qp_->qp_base, chain_.data(), &bad_wr);
  if (error != not_express) return {.error = error};
  return queue_.post_together(chain_, [this] { return replay(); });
}

// Makes the application's calls again, to the provider.
int Builder::replay() {
  const auto application_fields = std::pair(qp_->wr_id, qp_->wr_flags);
  provider_.wr_start(qp_);
  for (const ibv_send_wr& wr : chain_) {
    qp_->wr_id = wr.wr_id;
    qp_->wr_flags = wr.send_flags;
    replay_operation(wr);
    const bool takes_data = wr.opcode != IBV_WR_LOCAL_INV && wr.opcode != IBV_WR_BIND_MW &&
                            wr.opcode != IBV_WR_ATOMIC_WRITE;
    if (has_inline_data(wr)) {
      provider_.wr_set_inline_data(qp_, reinterpret_cast<void*>(wr.sg_list->addr),
                                   wr.sg_list->length);
    } else if (wr.num_sge == 1) {
      provider_.wr_set_sge(qp_, wr.sg_list->lkey, wr.sg_list->addr, wr.sg_list->length);
    } else if (takes_data) {
      provider_.wr_set_sge_list(qp_, sges_of(wr).size(), wr.sg_list);
    }
  }
  std::tie(qp_->wr_id, qp_->wr_flags) = application_fields;
  return provider_.wr_complete(qp_);
}

void Builder::replay_operation(const ibv_send_wr& wr) {
  const auto& rdma = wr.wr.rdma;
  const auto& atomic = wr.wr.atomic;
  switch (wr.opcode) {
    case IBV_WR_RDMA_WRITE: return provider_.wr_rdma_write(qp_, rdma.rkey, rdma.remote_addr);
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return provider_.wr_rdma_write_imm(qp_, rdma.rkey, rdma.remote_addr, wr.imm_data);
    case IBV_WR_RDMA_READ: return provider_.wr_rdma_read(qp_, rdma.rkey, rdma.remote_addr);
    case IBV_WR_SEND_WITH_IMM: return provider_.wr_send_imm(qp_, wr.imm_data);
    case IBV_WR_SEND_WITH_INV: return provider_.wr_send_inv(qp_, wr.invalidate_rkey);
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return provider_.wr_atomic_cmp_swp(qp_, atomic.rkey, atomic.remote_addr, atomic.compare_add,
                                         atomic.swap);
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return provider_.wr_atomic_fetch_add(qp_, atomic.rkey, atomic.remote_addr,
                                           atomic.compare_add);
    case IBV_WR_ATOMIC_WRITE:
      return provider_.wr_atomic_write(qp_, atomic.rkey, atomic.remote_addr, &atomic.swap);
    case IBV_WR_LOCAL_INV: return provider_.wr_local_inv(qp_, wr.invalidate_rkey);
    case IBV_WR_BIND_MW: {
      ibv_mw& window = *wr.bind_mw.mw;
      const std::uint32_t current_rkey = std::exchange(window.rkey, wr.invalidate_rkey);
      provider_.wr_bind_mw(qp_, &window, wr.bind_mw.rkey, &wr.bind_mw.bind_info);
      window.rkey = current_rkey;
      return;
    }
    default: return provider_.wr_send(qp_);
  }
}

}  // namespace perf_shim
