// Doorbells, the arbiter, WAIT and ENABLE, and the end of each WQE.
#include "engine.hpp"

#include <endian.h>

#include <algorithm>
#include <array>
#include <bit>

#include "completions.hpp"

namespace perf_shim::nic {
namespace {

constexpr std::uint64_t send_record_offset = 4;

std::uint16_t read_record(const Qp& qp, std::uint64_t offset) {
  return static_cast<std::uint16_t>(
      be32toh(qp.context->memory.read<__be32>(qp.record_address + offset)));
}

std::uint16_t blocks_between(std::uint16_t from, std::uint16_t to) {
  return static_cast<std::uint16_t>(to - from);
}

bool has_work(const Qp& qp) {
  const bool may_fetch = qp.state() == IBV_QPS_RTS || qp.state() == IBV_QPS_ERR;
  return qp.progress.wqe || (may_fetch && qp.progress.send_position != qp.progress.send_limit);
}

// The counters leave out the self-test, which runs on such QPs.
bool is_self_connected(const Qp& qp) { return qp.attributes.dest_qp_num == qp.number; }

mlx5_cqe64 error_cqe(std::uint8_t syndrome) {
  return std::bit_cast<mlx5_cqe64>(mlx5_err_cqe{.syndrome = syndrome});
}

}  // namespace

void Engine::add(Qp& qp) { qps_[qp.number] = &qp; }

void Engine::remove(Qp& qp) {
  qps_.erase(qp.number);
  failed_qps_.erase(qp.number);
  if (qp.is_queued) std::erase(rotation_, &qp);
}

void Engine::change_state(Qp& qp, ibv_qp_state state) {
  qp.attributes.qp_state = state;
  if (state == IBV_QPS_RESET) {
    qp.progress = {};
    failed_qps_.erase(qp.number);
  }
  if (state == IBV_QPS_ERR) failed_qps_.insert(qp.number);
  enqueue(qp);
}

void Engine::enqueue(Qp& qp) {
  if (has_work(qp) && !std::exchange(qp.is_queued, true)) rotation_.push_back(&qp);
}

void Engine::read_doorbells(Context& context) {
  for (std::uint32_t page = 0; page < context.doorbells.page_count(); ++page) {
    if (context.doorbells.take_cq_doorbell(page)) {
      for (auto& [handle, cq] : context.cqs) read_arm_record(cq);
    }
    if (!context.doorbells.take_send_doorbell(page)) continue;
    for (auto& [handle, qp] : context.qps) {
      if (qp.doorbell_page != page || qp.state() < IBV_QPS_RTS) continue;
      QpProgress& progress = qp.progress;
      const std::uint16_t record = read_record(qp, send_record_offset);
      // An ENABLE may have taken a managed QP past its record.
      const bool is_behind = (qp.create_flags & managed_send_flag) != 0 &&
                             blocks_between(record, progress.send_limit) < qp.send_blocks;
      if (std::exchange(progress.last_doorbell_record, record) != record && !is_behind) {
        progress.send_limit = record;
        enqueue(qp);
      }
    }
  }
}

bool Engine::run_round(std::int64_t now_ns) {
  now_ns_ = now_ns;
  bool progressed = false;
  for (std::size_t turns = rotation_.size(); turns > 0; --turns) {
    Qp& qp = *rotation_.front();
    rotation_.pop_front();
    qp.is_queued = false;
    progressed |= has_work(qp) && take_turn(qp);
    enqueue(qp);
  }
  return progressed;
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
                      position, qp.type == IBV_QPT_XRC_SEND);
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
    default: return transmit(qp, wqe);
  }
}

bool Engine::refuses_control(const Qp& qp) const {
  return variant_ == Variant::refuses ||
         (variant_ == Variant::needs_cross_channel && (qp.create_flags & cross_channel_flag) == 0);
}

Engine::Outcome Engine::wait(Qp& qp, const Wqe& wqe) {
  if (variant_ == Variant::ignores) return {Outcome::Kind::finished};
  const auto found = std::ranges::find_if(
      qp.context->cqs, [&](const auto& entry) { return entry.second.number == wqe.object_number; });
  if (refuses_control(qp) || found == qp.context->cqs.end()) {
    return failure(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  }
  const Cq& cq = found->second;
  if (variant_ == Variant::needs_shared_doorbell && cq.doorbell_page != qp.doorbell_page) {
    return failure(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  }

  // CQE numbers have 24 bits and wrap.
  const bool arrived = ((cq.produced - 1 - wqe.index) & 0x800000U) == 0;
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
  const auto found = qps_.find(wqe.object_number);
  if (refuses_control(qp) || variant_ == Variant::no_enable || found == qps_.end() ||
      found->second->context != qp.context ||
      (found->second->create_flags & managed_send_flag) == 0) {
    return failure(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  }
  Qp& target = *found->second;
  target.progress.send_limit = static_cast<std::uint16_t>(wqe.index);
  enqueue(target);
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
              .receive_position = progress.receive_position};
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

bool Engine::has_receive(const Qp& qp) {
  return qp.receive_slots > 0 && read_record(qp, 0) != qp.progress.receive_position;
}

void Engine::finish_receive(Qp& qp, mlx5_cqe64 cqe, std::uint8_t kind, bool solicited) {
  cqe.sop_drop_qpn = htobe32(qp.number);
  cqe.wqe_counter = htobe16(qp.progress.receive_position++);
  complete(qp, *qp.receive_cq, cqe, kind, solicited);
}

void Engine::fail_receive(Qp& qp, std::uint8_t syndrome) {
  change_state(qp, IBV_QPS_ERR);
  finish_receive(qp, error_cqe(syndrome), MLX5_CQE_RESP_ERR, true);
}

void Engine::flush_late_receives() {
  for (const std::uint32_t number : failed_qps_) {
    Qp& qp = *qps_.at(number);
    while (has_receive(qp)) fail_receive(qp, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
  }
}

void Engine::complete(Qp& qp, Cq& cq, mlx5_cqe64 cqe, std::uint8_t kind, bool solicited) {
  cqe.srqn_uidx = htobe32(qp.user_index);
  if (push_cqe(cq, cqe, kind, solicited)) {
    ++counters_.cqes;
    return;
  }
  if (!std::exchange(cq.overrun, true)) {
    ++counters_.cq_overruns;
    ++cq.async_events;
    cq.context->async_events.push({.element = cq.user_handle, .event_type = IBV_EVENT_CQ_ERR});
  }
  if (qp.state() != IBV_QPS_ERR) raise_async_event(qp, IBV_EVENT_QP_FATAL);
}

void Engine::raise_async_event(Qp& qp, ibv_event_type type) {
  change_state(qp, IBV_QPS_ERR);
  ++qp.async_events;
  qp.context->async_events.push({.element = qp.user_handle, .event_type = type});
}

}  // namespace perf_shim::nic
