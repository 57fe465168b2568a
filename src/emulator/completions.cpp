#include "completions.hpp"

#include <endian.h>

namespace perf_shim::nic {
namespace {

constexpr std::uint32_t index_mask = 0xffffff;

std::uint32_t distance(std::uint32_t from, std::uint32_t to) { return (to - from) & index_mask; }

// An arming names the first CQE not yet polled, so one that came since the last event counts too.
// It counts once: the library must take the event, and so a new sequence number, to arm again.
void raise_event_if_armed(Cq& cq) {
  if (!cq.arm_record) return;
  const std::uint32_t record = *cq.arm_record;
  const std::uint32_t sequence = record >> 28U;
  const bool solicited_only = (record & MLX5_CQ_DB_REQ_NOT_SOL) != 0;
  const std::uint32_t news =
      distance(record, solicited_only ? cq.produced_at_last_solicited : cq.produced);
  if (sequence == cq.fired_sequence || news == 0 || news > distance(record, cq.produced)) return;
  if (cq.produced == cq.produced_at_last_event) return;
  cq.produced_at_last_event = cq.produced;
  cq.fired_sequence = sequence;
  ++cq.events;
  cq.channel->push({.cq_handle = cq.user_handle});
}

bool is_full(Cq& cq) {
  if (cq.ignores_overrun || distance(cq.consumed, cq.produced) < cq.slots) return false;
  const auto consumed = cq.context->memory.read_counter(cq.record_address);
  // The memory of a process that is exiting is gone before its device file is closed.
  if (!consumed) return false;
  cq.consumed = *consumed;
  return distance(cq.consumed, cq.produced) >= cq.slots;
}

}  // namespace

bool push_cqe(Cq& cq, mlx5_cqe64 cqe, std::uint8_t kind, bool solicited) {
  if (cq.overrun || is_full(cq)) return false;
  const std::uint64_t slot_end =
      cq.ring_address + std::uint64_t{cq.produced % cq.slots + 1} * cq.slot_bytes;
  const bool odd_lap = (cq.produced & cq.slots) != 0;
  cqe.op_own = static_cast<std::uint8_t>(unsigned{kind} << 4U | (odd_lap ? 1U : 0U));

  // The last byte hands the CQE over, so it must land last.
  const auto bytes = std::as_bytes(std::span(&cqe, 1));
  cq.context->memory.write_bytes(slot_end - bytes.size(), bytes.first(bytes.size() - 1));
  cq.context->memory.write_bytes(slot_end - 1, bytes.last(1));
  ++cq.produced;
  if (solicited) cq.produced_at_last_solicited = cq.produced;
  raise_event_if_armed(cq);
  return true;
}

void note_arm_record(Cq& cq, std::uint32_t record) {
  if (record != never_armed) cq.arm_record = record;
  raise_event_if_armed(cq);
}

}  // namespace perf_shim::nic
