// Turns, WAIT and ENABLE, and the end of each WQE.
#include "engine.hpp"

#include <endian.h>

#include <algorithm>
#include <array>
#include <bit>

#include "completions.hpp"

namespace perf_shim::nic {
namespace {

constexpr std::size_t most_turns_in_round = 32;
// Fewer, or on a slow machine the rotation would fill up with retries.
constexpr std::size_t most_retries_in_round = 4;

// The counters leave out the self-test, which runs on such QPs.
bool is_self_connected(const Qp& qp) { return qp.attributes.dest_qp_num == qp.number; }

mlx5_cqe64 error_cqe(std::uint8_t syndrome) {
  return std::bit_cast<mlx5_cqe64>(mlx5_err_cqe{.syndrome = syndrome});
}

}  // namespace

void Engine::add(Qp& qp) {
  qps_[qp.number] = &qp;
  if (qp.send_cq != nullptr) qp.context->send_records[qp.doorbell_page].add(qp);
}

void Engine::remove(Qp& qp) {
  qps_.erase(qp.number);
  failed_qps_.erase(qp.number);
  if (qp.send_cq != nullptr) qp.context->send_records[qp.doorbell_page].remove(qp);
}

void Engine::add(Cq& cq) {
  cqs_[cq.number] = &cq;
  if (cq.channel) cq.context->arm_records.add(cq);
}

void Engine::remove(Cq& cq) {
  cqs_.erase(cq.number);
  if (cq.channel) cq.context->arm_records.remove(cq);
  arbiter_.note_cq(cq.number);
}

Qp* Engine::find_qp(std::uint32_t number) const {
  const auto found = qps_.find(number);
  return found != qps_.end() ? found->second : nullptr;
}

Cq* Engine::find_cq(const Context& context, std::uint32_t number) const {
  const auto found = cqs_.find(number);
  return found != cqs_.end() && found->second->context == &context ? found->second : nullptr;
}

void Engine::change_state(Qp& qp, ibv_qp_state state) {
  qp.attributes.qp_state = state;
  if (state == IBV_QPS_RESET) {
    qp.progress = {};
    failed_qps_.erase(qp.number);
  }
  if (state == IBV_QPS_ERR && failed_qps_.insert(qp.number).second)
    newly_failed_qps_.insert(qp.number);
  enqueue(qp);
}

bool Engine::has_work(const Qp& qp) {
  const bool may_fetch = qp.state() == IBV_QPS_RTS || qp.state() == IBV_QPS_ERR;
  return qp.progress.wqe || (may_fetch && qp.progress.send_position != qp.progress.send_limit);
}

void Engine::enqueue(Qp& qp) {
  if (has_work(qp)) arbiter_.make_ready(qp.number);
}

Engine::Round Engine::run_round(std::int64_t now_ns) {
  set_time(now_ns);
  arbiter_.note_time(now_ns, most_retries_in_round);
  Round round{.turns = std::min(arbiter_.ready_count(), most_turns_in_round)};
  for (std::size_t turn = 0; turn < round.turns; ++turn) {
    Qp* qp = find_qp(arbiter_.take_next());
    if (qp == nullptr || !has_work(*qp)) continue;
    if (take_turn(*qp)) {
      round.is_busy = true;
      enqueue(*qp);
    } else {
      set_aside(*qp);
    }
  }
  round.is_busy |= arbiter_.ready_count() > 0;
  return round;
}

void Engine::set_aside(Qp& qp) {
  const QpProgress& progress = qp.progress;
  const Wqe& wqe = progress.wqe.value();
  if (wqe.opcode == opcode_wait) return arbiter_.wait_for_cq(qp.number, wqe.object_number);
  arbiter_.wait_for_time(qp.number, progress.retry_ns);
  if (progress.ahead_position.value_or(progress.send_limit) != progress.send_limit) enqueue(qp);
}

bool Engine::take_turn(Qp& qp) {
  if (!qp.progress.wqe) qp.progress.wqe = fetch(qp, qp.progress.send_position);
  if (qp.state() == IBV_QPS_ERR) {
    finish_send(qp, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    return true;
  }
  if (run_ahead(qp)) return true;
  const Outcome outcome = execute(qp, qp.progress.wqe.value());
  if (outcome.kind == Outcome::Kind::failed) {
    counters_.failed_wqes += is_self_connected(qp) ? 0U : 1U;
    change_state(qp, IBV_QPS_ERR);
  }
  if (outcome.kind >= Outcome::Kind::finished) finish_send(qp, outcome.syndrome);
  return outcome.kind != Outcome::Kind::blocked;
}

// A pipelined NIC is already past a request when it learns that it must go back.
bool Engine::run_ahead(Qp& qp) {
  std::optional<std::uint16_t>& position = qp.progress.ahead_position;
  if (!position || *position == qp.progress.send_limit) return false;
  const Wqe wqe = fetch(qp, *position);
  position = wqe.malformed ? qp.progress.send_limit : *position + wqe.blocks;
  if (!wqe.malformed && wqe.opcode == opcode_enable) enable(qp, wqe);
  return true;
}

Wqe Engine::fetch(Qp& qp, std::uint16_t position) {
  QpProgress& progress = qp.progress;
  constexpr std::size_t max_wqe_bytes = 1024;
  std::array<std::byte, max_wqe_bytes> bytes{};
  const std::uint32_t available = blocks_between(position, progress.send_limit);
  std::uint32_t blocks = 1;
  for (std::uint32_t block = 0; block < blocks; ++block) {
    const std::uint64_t slot = (position + block) & (qp.send_blocks - 1);
    qp.context->memory.read_bytes(
        qp.send_ring_address + slot * block_bytes,
        std::span(bytes).subspan(std::size_t{block} * block_bytes, block_bytes));
    blocks = std::min(blocks_of(bytes), available);
  }
  Wqe wqe = parse_wqe(std::span(bytes).first(std::size_t{blocks} * block_bytes), qp.number,
                      position, qp.type);
  if (available > qp.send_blocks) {
    // The producer has lapped us, or gone backwards.
    wqe.malformed = true;
    progress.send_limit = static_cast<std::uint16_t>(position + wqe.blocks);
  }
  ++counters_.wqes;
  counters_.fences += wqe.fenced ? 1U : 0U;
  return wqe;
}

Engine::Outcome Engine::execute(Qp& qp, const Wqe& wqe) {
  if (wqe.malformed) return failure(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  switch (wqe.opcode) {
    case MLX5_OPCODE_NOP: return {Outcome::Kind::finished};
    case opcode_wait: return wait(qp, wqe);
    case opcode_enable: return enable(qp, wqe);
    default: return qp.type == IBV_QPT_UD ? send_datagram(qp, wqe) : transmit(qp, wqe);
  }
}

bool Engine::refuses_control(const Qp& qp) const {
  return variant_ == Variant::refuses ||
         (variant_ == Variant::needs_cross_channel && (qp.create_flags & cross_channel_flag) == 0);
}

Engine::Outcome Engine::wait(Qp& qp, const Wqe& wqe) {
  if (variant_ == Variant::ignores) return {Outcome::Kind::finished};
  const Cq* cq = find_cq(*qp.context, wqe.object_number);
  if (refuses_control(qp) || cq == nullptr) return failure(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  if (variant_ == Variant::needs_shared_doorbell && cq->doorbell_page != qp.doorbell_page) {
    return failure(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  }

  // CQE numbers have 24 bits and wrap.
  const bool arrived = ((cq->produced - 1 - wqe.index) & 0x800000U) == 0;
  qp.progress.was_parked |= !arrived;
  if (!arrived) return {Outcome::Kind::blocked};
  if (!is_self_connected(qp)) {
    ++counters_.waits;
    counters_.blocking_waits += qp.progress.was_parked ? 1U : 0U;
  }
  return {Outcome::Kind::finished};
}

Engine::Outcome Engine::enable(Qp& qp, const Wqe& wqe) {
  if (variant_ == Variant::ignores) return {Outcome::Kind::finished};
  Qp* target = find_qp(wqe.object_number);
  if (refuses_control(qp) || variant_ == Variant::no_enable || target == nullptr ||
      target->context != qp.context || (target->create_flags & managed_send_flag) == 0) {
    return failure(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  }
  target->progress.send_limit = static_cast<std::uint16_t>(wqe.index);
  enqueue(*target);
  counters_.enables += is_self_connected(qp) ? 0U : 1U;
  return {Outcome::Kind::finished};
}

void Engine::finish_send(Qp& qp, std::uint8_t syndrome) {
  QpProgress& progress = qp.progress;
  const Wqe wqe = std::move(progress.wqe.value());
  const std::uint16_t position = progress.send_position;
  progress = {.last_doorbell_record = progress.last_doorbell_record,
              .send_limit = progress.send_limit,
              .send_position = static_cast<std::uint16_t>(position + wqe.blocks),
              .receive_position = progress.receive_position,
              .shared_receives = std::move(progress.shared_receives),
              .has_told_of_last_receive = progress.has_told_of_last_receive};
  report_send(qp, wqe, position, syndrome);
}

// A failed WQE completes even if it was not signalled.
void Engine::report_send(Qp& qp, const Wqe& wqe, std::uint16_t position, std::uint8_t syndrome) {
  const bool failed = syndrome != 0;
  if (!failed && !wqe.signalled) return;

  mlx5_cqe64 cqe = error_cqe(syndrome);
  if (!failed) cqe.byte_cnt = htobe32(static_cast<std::uint32_t>(wqe.length));
  cqe.sop_drop_qpn = htobe32(std::uint32_t{wqe.opcode} << 24U | qp.number);
  cqe.wqe_counter = htobe16(position);
  complete(qp, *qp.send_cq, cqe, failed ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ, failed);
}

void Engine::take_shared_receive(Qp& qp) {
  if (qp.shared_queue == nullptr) return;
  SharedQueue& queue = *qp.shared_queue;
  const auto link = qp.context->memory.read<mlx5_wqe_srq_next_seg>(queue.head_address());
  qp.progress.shared_receives.push_back(queue.head);
  queue.head =
      queue.is_cyclic ? static_cast<std::uint16_t>(queue.head + 1) : be16toh(link.next_wqe_index);
  ++queue.taken;
}

bool Engine::has_receive(const Qp& qp) {
  if (const SharedQueue* queue = qp.shared_queue) {
    return static_cast<std::uint16_t>(
               qp.context->memory.read_counter(queue->record_address).value_or(queue->taken)) !=
           queue->taken;
  }
  return qp.receive_slots > 0 && qp.read_record(0) != qp.progress.next_free_receive();
}

void Engine::finish_receive(Qp& qp, mlx5_cqe64 cqe, std::uint8_t kind, bool solicited) {
  cqe.sop_drop_qpn = htobe32(qp.number);
  cqe.wqe_counter = htobe16(qp.progress.receive_position++);
  if (qp.shared_queue != nullptr) {
    std::vector<std::uint16_t>& taken = qp.progress.shared_receives;
    if (taken.empty()) take_shared_receive(qp);
    cqe.wqe_counter = htobe16(taken.front());
    taken.erase(taken.begin());
  }
  complete(qp, *qp.receive_cq, cqe, kind, solicited);
}

void Engine::fail_receive(Qp& qp, std::uint8_t syndrome) {
  change_state(qp, IBV_QPS_ERR);
  finish_receive(qp, error_cqe(syndrome), MLX5_CQE_RESP_ERR, true);
}

void Engine::complete(Qp& qp, Cq& cq, mlx5_cqe64 cqe, std::uint8_t kind, bool solicited) {
  cqe.srqn_uidx = htobe32(qp.user_index);
  if (push_cqe(cq, cqe, kind, solicited)) {
    ++counters_.cqes;
    arbiter_.note_cq(cq.number);
    return;
  }
  if (!std::exchange(cq.overrun, true)) {
    ++counters_.cq_overruns;
    ++cq.async_events;
    if (!qp.is_devx)
      cq.context->async_events.push({.element = cq.user_handle, .event_type = IBV_EVENT_CQ_ERR});
  }
  if (qp.state() != IBV_QPS_ERR) raise_async_event(qp, IBV_EVENT_QP_FATAL);
}

void Engine::raise_async_event(Qp& qp, ibv_event_type type) {
  change_state(qp, IBV_QPS_ERR);
  if (qp.channel && type == IBV_EVENT_QP_LAST_WQE_REACHED) qp.channel->push({qp.user_handle});
  if (qp.is_devx) return;
  ++qp.async_events;
  qp.context->async_events.push({.element = qp.user_handle, .event_type = type});
}

}  // namespace perf_shim::nic
