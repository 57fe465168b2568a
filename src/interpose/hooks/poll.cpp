// ibv_poll_cq and ibv_req_notify_cq. ibv_start_poll and its kin are polls of one completion.
#include <cerrno>

#include "perf_shim/interpose/device.hpp"

namespace perf_shim {
namespace {

[[gnu::noinline]] int poll_with_lock(ibv_cq* cq, int capacity, ibv_wc* completions) {
  Visitor::leave(this_visitor->call);
  if (CompletionQueue* filter = filter_of(cq)) return filter->poll(capacity, completions);
  BiasedLock::introduce_caller();
  return device_of(cq->context)->provider().poll_cq(cq, capacity, completions);
}

[[gnu::noinline]] int note_watched(int count, Visitor& visitor) {
  behind<CompletionQueue>(visitor.called<ibv_cq>())
      .note_watched(
          {static_cast<const ibv_wc*>(visitor.argument), static_cast<std::size_t>(count)});
  Visitor::leave(visitor.call);
  return count;
}

[[gnu::noinline]] int note_passed(int count, Visitor& visitor) {
  auto& filter = behind<CompletionQueue>(visitor.called<ibv_cq>());
  if (filter.is_watched()) [[unlikely]]
    return note_watched(count, visitor);
  const auto* completions = static_cast<const ibv_wc*>(visitor.argument);
  filter.note_passed(completions[0]);
  for (int index = 1; index < count; ++index) filter.note_passed(completions[index]);
  Visitor::leave(visitor.call);
  return count;
}

CompletionQueue::Cursor& cursor_of(ibv_cq_ex* cq) { return behind<CompletionQueue>(cq).cursor(); }

int next_poll(ibv_cq_ex* cq) {
  auto& filter = behind<CompletionQueue>(cq);
  ibv_wc& wc = filter.cursor().wc;
  const int polled = poll_cq_hook(ibv_cq_ex_to_cq(cq), 1, &wc);
  if (polled <= 0) return polled == 0 ? ENOENT : polled;
  if (!filter.traits().cursor_shows_send_flags && !is_good_receive(wc)) wc.wc_flags = 0;
  cq->wr_id = wc.wr_id;
  cq->status = wc.status;
  return 0;
}

void end_poll(ibv_cq_ex* cq) {
  CompletionQueue::Cursor& cursor = cursor_of(cq);
  cursor.place != nullptr ? Visitor::leave(*cursor.place) : cursor.lock.unlock();
}

// After a failure, the application does not call ibv_end_poll.
int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
  if (attributes != nullptr && attributes->comp_mask != 0) return EINVAL;
  CompletionQueue::Cursor& cursor = cursor_of(cq);
  Visitor::Place* place = cursor.tag.enter_if_vacant(&cursor, &Visitor::cursor);
  if (place == nullptr) {
    cursor.lock.lock();
    cursor.lock.favour_caller();
  }
  cursor.place = place;
  const int error = next_poll(cq);
  if (error != 0) end_poll(cq);
  return error;
}

template <auto Field, class Value>
void hook_reader(Value (*&pointer)(ibv_cq_ex*)) {
  replace_if_present(pointer, [](ibv_cq_ex* cq) -> Value { return cursor_of(cq).wc.*Field; });
}

}  // namespace

// What it needs after the provider's call waits in the Visitor, so that it saves one register.
int poll_cq_hook(ibv_cq* cq, int capacity, ibv_wc* completions) {
  Visitor& visitor = *this_visitor;
  if (!tag_of(cq).enter(cq, visitor, visitor.call)) [[unlikely]] {
    return poll_with_lock(cq, capacity, completions);
  }
  visitor.argument = completions;
  const int count = behind<CompletionQueue>(cq).provider_poll(cq, capacity, completions);
  if (count > 0) return note_passed(count, visitor);
  Visitor::leave(visitor.call);
  return count;
}

int req_notify_cq_hook(ibv_cq* cq, int solicited_only) {
  CompletionQueue* filter = filter_of(cq);
  if (filter == nullptr)
    return device_of(cq->context)->provider().req_notify_cq(cq, solicited_only);
  const CompletionQueue::Armed armed = filter->arm(solicited_only);
  if (armed.raises_event) Channel::behind(cq->channel)->raise_event(cq);
  return armed.error;
}

void hook_cursor(ibv_cq_ex* cq) {
  cq->start_poll = start_poll;
  cq->next_poll = next_poll;
  cq->end_poll = end_poll;
  hook_reader<&ibv_wc::opcode>(cq->read_opcode);
  hook_reader<&ibv_wc::vendor_err>(cq->read_vendor_err);
  hook_reader<&ibv_wc::byte_len>(cq->read_byte_len);
  hook_reader<&ibv_wc::imm_data>(cq->read_imm_data);
  hook_reader<&ibv_wc::qp_num>(cq->read_qp_num);
  hook_reader<&ibv_wc::src_qp>(cq->read_src_qp);
  hook_reader<&ibv_wc::wc_flags>(cq->read_wc_flags);
  hook_reader<&ibv_wc::slid>(cq->read_slid);
  hook_reader<&ibv_wc::sl>(cq->read_sl);
  hook_reader<&ibv_wc::dlid_path_bits>(cq->read_dlid_path_bits);
}

}  // namespace perf_shim
