#include "perf_shim/queue/builder.hpp"

#include <algorithm>
#include <cstring>

namespace perf_shim {

Builder::Builder(ibv_qp_ex* qp, SendQueue& queue) : qp_(qp), queue_(queue) {
  std::memcpy(&provider_, qp, atomic_write::call_offset);
  if ((queue.shape().operations & atomic_write::operation) != 0)
    provider_atomic_write_ = atomic_write::call_of(qp);
  queue.sender().builder_fields().provider_calls = &provider_;
  onward_ = provider_;
  add_step();
  only_step_ = &steps_.front();
}

void Builder::unhook() {
  std::memcpy(&qp_->wr_atomic_cmp_swp, &provider_.wr_atomic_cmp_swp,
              atomic_write::call_offset - offsetof(ibv_qp_ex, wr_atomic_cmp_swp));
  if (provider_atomic_write_ != nullptr) atomic_write::call_of(qp_) = provider_atomic_write_;
}

int Builder::change_state(const std::function<int()>& modify) {
  const bool holds_fields = recording_thread_.load(std::memory_order_relaxed) == pthread_self();
  if (!holds_fields) queue_.lock_builder_fields();
  const auto ours = qp_->wr_complete;
  const int error = modify();
  if (qp_->wr_complete != ours) provider_.wr_complete = std::exchange(qp_->wr_complete, ours);
  if (!holds_fields) queue_.sender().builder_fields().lock.unlock();
  return error;
}

void Builder::start_recording() {
  BuilderFields& fields = queue_.sender().builder_fields();
  recording_thread_.store(pthread_self(), std::memory_order_relaxed);
  is_forwarding_ = false;
  only_step_ = nullptr;
  // None of those that are recorded returns anything, so one function can stand for all.
  using Call = void (*)();
  std::fill(
      reinterpret_cast<Call*>(&onward_.wr_atomic_cmp_swp), reinterpret_cast<Call*>(&onward_ + 1),
      +[] {});
  // What the last request was posted with is still in its step.
  bool is_untouched = qp_->wr_id == last_wr_id_;
  for (const Step& step : steps_) {
    if (is_untouched) break;
    is_untouched = qp_->wr_id == step.wr.wr_id;
  }
  uses_fields_unlocked_ |= !is_untouched;
  fields.borrower = uses_fields_unlocked_ ? BuilderFields::no_thread : pthread_self();
}

void Builder::finish_recording() {
  forget();
  error_ = 0;
  last_wr_id_ = qp_->wr_id;
  is_forwarding_ = true;
  only_step_ = reinterpret_cast<Step*>(head_.wr.next);
  onward_ = provider_;
  recording_thread_.store({}, std::memory_order_relaxed);
  queue_.sender().builder_fields().lock.unlock();
}

void Builder::forget() {
  if (std::exchange(has_long_lists_, false)) {
    for (ibv_send_wr* wr = &head_.wr; wr != &last_->wr;) {
      wr = wr->next;
      wr->sg_list = &reinterpret_cast<Step*>(wr)->sge;
    }
  }
  last_ = &head_;
}

// After an error, the steps are used round and round.
void Builder::grow() {
  const SendQueue::Shape& shape = queue_.shape();
  if (step_count_ == shape.caps.max_send_wr) fail(shape.traits.overfull_batch_error());
  try {
    if (error_ == 0) return add_step();
  } catch (const std::bad_alloc&) {
    fail(ENOMEM);
  }
  forget();
}

void Builder::add_step() {
  Step& step =
      steps_.emplace_front(Step{.sges = std::vector<ibv_sge>(queue_.shape().caps.max_send_sge)});
  step.wr.sg_list = &step.sge;
  last_->wr.next = &step.wr;
  ++step_count_;
}

void Builder::fail(int error) {
  error_ = error;
  only_step_ = nullptr;
}

void Builder::set_sge_list(std::size_t count, const ibv_sge* sges) {
  if (count > last_->sges.size()) return fail(queue_.shape().traits.overfull_batch_error());
  has_long_lists_ |= count > 1;
  last_->wr.sg_list = count > 1 ? last_->sges.data() : &last_->sge;
  std::copy_n(sges, count, last_->wr.sg_list);
  last_->wr.num_sge = static_cast<int>(count);
}

void Builder::set_inline_data(void* data, std::size_t length) {
  const ibv_data_buf buffer{data, length};
  set_inline_data_list(1, &buffer);
}

// The caller may reuse its buffers as soon as this returns.
void Builder::set_inline_data_list(std::size_t count, const ibv_data_buf* buffers) try {
  const SendQueue::Shape& shape = queue_.shape();
  std::vector<char>& copy = last_->inline_data;
  if (copy.empty()) copy.resize(shape.caps.max_inline_data);
  std::uint32_t length = 0;
  for (const ibv_data_buf& buffer : std::span(buffers, count)) {
    if (buffer.length > copy.size() - length) return fail(shape.traits.overfull_batch_error());
    std::copy_n(static_cast<const char*>(buffer.addr), buffer.length, copy.data() + length);
    length += static_cast<std::uint32_t>(buffer.length);
  }
  if (length > 0) set_sge(0, reinterpret_cast<std::uintptr_t>(copy.data()), length);
} catch (const std::bad_alloc&) {
  fail(ENOMEM);
}

// Calls `use` with the first request, while the last leads nowhere.
auto Builder::with_chain(auto use) {
  ibv_send_wr* unused_steps = std::exchange(last_->wr.next, nullptr);
  const auto result = use(head_.wr.next);
  last_->wr.next = unused_steps;
  return result;
}

std::optional<int> Builder::pass() {
  if (!is_forwarding_ || error_ != 0 || last_ == &head_) return std::nullopt;
  return with_chain([&](const ibv_send_wr* first) -> std::optional<int> {
    if (!queue_.admission().admit(first)) return std::nullopt;
    const int error = provider_.wr_complete(qp_);
    if (error != 0) queue_.admission().take_back(first);
    return error;
  });
}

SendQueue::Posted Builder::post() {
  if (error_ != 0 || last_ == &head_) return {.error = error_};
  return with_chain([&](ibv_send_wr* first) {
    std::uint32_t count = 0;
    for (ibv_send_wr* wr = first; wr != nullptr; wr = wr->next, ++count) {
      // With these calls, the setter decides that, and not the application's flags.
      const std::vector<char>& copy = reinterpret_cast<Step*>(wr)->inline_data;
      wr->send_flags &= ~unsigned{IBV_SEND_INLINE};
      if (wr->num_sge == 1 && !copy.empty() &&
          wr->sg_list->addr == reinterpret_cast<std::uintptr_t>(copy.data()))
        wr->send_flags |= IBV_SEND_INLINE;
    }
    return queue_.post_together(first, count, [this] { return replay(); });
  });
}

// Makes the application's calls again, to the provider.
int Builder::replay() {
  const auto application_fields = std::pair(qp_->wr_id, qp_->wr_flags);
  provider_.wr_start(qp_);
  for (const ibv_send_wr* step = head_.wr.next; step != nullptr; step = step->next) {
    const ibv_send_wr& wr = *step;
    qp_->wr_id = wr.wr_id;
    qp_->wr_flags = wr.send_flags;
    replay_operation(wr);
    const bool takes_data = wr.opcode != IBV_WR_LOCAL_INV && wr.opcode != IBV_WR_BIND_MW &&
                            wr.opcode != atomic_write::opcode;
    if ((wr.send_flags & IBV_SEND_INLINE) != 0) {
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
  if (wr.opcode == atomic_write::opcode)
    return provider_atomic_write_(qp_, atomic.rkey, atomic.remote_addr, &atomic.swap);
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
