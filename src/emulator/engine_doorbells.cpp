// How the device learns of new WQEs, of armed CQs, and of receives on failed QPs.
#include "completions.hpp"
#include "engine.hpp"

namespace perf_shim::nic {

// Where a sweep is too long for one call, the object that a doorbell names does not wait for it.
bool Engine::read_doorbells(Context& context, std::size_t most_record_pages) {
  bool is_owed = false;
  std::optional<std::uint32_t> named_cq;
  for (std::uint32_t page = 0; page < context.doorbells.page_count(); ++page) {
    if (const auto named = context.doorbells.take_cq_doorbell(page)) {
      context.arm_records.owe_all();
      named_cq = named;
    }
    is_owed |= read_send_records(context, page, most_record_pages);
  }
  read_arm_records(context, named_cq, most_record_pages);
  return is_owed || context.arm_records.is_owed();
}

void Engine::read_arm_records(Context& context, std::optional<std::uint32_t> named,
                              std::size_t most_pages) {
  for (const auto [cq, word] : context.arm_records.advance(context.memory, most_pages)) {
    note_arm_record(*cq, word);
  }
  if (!named || !context.arm_records.is_owed()) return;
  if (Cq* cq = find_cq(context, *named); cq != nullptr && cq->channel) {
    note_arm_record(*cq,
                    be32toh(context.memory.read<__be32>(cq->record_address + rung_word_offset)));
  }
}

// Returns whether the sweep is unfinished.
bool Engine::read_send_records(Context& context, std::uint32_t page, std::size_t most_pages) {
  const Doorbells::Names named = context.doorbells.take_send_doorbell(page);
  RecordSweep<Qp>& sweep = context.send_records[page];
  if (!named.empty()) sweep.owe_all();
  for (const auto [qp, word] : sweep.advance(context.memory, most_pages)) {
    note_send_record(*qp, static_cast<std::uint16_t>(word));
  }
  if (!sweep.is_owed()) return false;
  for (const std::uint32_t number : named) {
    Qp* qp = find_qp(number);
    if (qp != nullptr && qp->context == &context && qp->doorbell_page == page) {
      note_send_record(*qp, qp->read_record(rung_word_offset));
    }
  }
  return true;
}

void Engine::note_send_record(Qp& qp, std::uint16_t record) {
  QpProgress& progress = qp.progress;
  if (qp.state() < IBV_QPS_RTS || record == progress.last_doorbell_record) return;
  // A torn reading has the old high byte and the new low one.
  if (blocks_between(progress.last_doorbell_record, record) > qp.send_blocks) {
    record = static_cast<std::uint16_t>(
        qp.context->memory.read_counter(qp.record_address + rung_word_offset).value_or(record));
  }
  progress.last_doorbell_record = record;
  // An ENABLE may have taken a managed QP past its record.
  if ((qp.create_flags & managed_send_flag) != 0 &&
      blocks_between(record, progress.send_limit) < qp.send_blocks) {
    return;
  }
  progress.send_limit = record;
  enqueue(qp);
}

// All that have just failed, and a few of the others in turn.
void Engine::flush_late_receives() {
  constexpr std::size_t most_older_qps = 8;
  std::set<std::uint32_t> numbers = std::exchange(newly_failed_qps_, {});
  for (std::size_t left = std::min(failed_qps_.size(), most_older_qps); left > 0; --left) {
    const auto next = failed_qps_.upper_bound(last_flushed_qp_);
    last_flushed_qp_ = next != failed_qps_.end() ? *next : *failed_qps_.begin();
    numbers.insert(last_flushed_qp_);
  }
  for (const std::uint32_t number : numbers) {
    if (failed_qps_.contains(number)) flush_receives(*qps_.at(number));
  }
}

// Shared receives stay for the other QPs, and an event says when this one has done with them.
void Engine::flush_receives(Qp& qp) {
  const bool shares = qp.shared_queue != nullptr;
  while (shares ? !qp.progress.shared_receives.empty() : has_receive(qp))
    fail_receive(qp, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
  if (shares && !has_work(qp) && !std::exchange(qp.progress.has_told_of_last_receive, true))
    raise_async_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

}  // namespace perf_shim::nic
