// ibv_start_poll and its kin on a managed CQ, made of ordinary polls of one completion.
#include <cerrno>

#include "perf_shim/verbs/data_path.hpp"
#include "perf_shim/verbs/registry.hpp"

namespace perf_shim {
namespace {

CompletionQueue& filter_of(ibv_cq_ex* extended) {
  const ibv_cq* cq = ibv_cq_ex_to_cq(extended);
  // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.UndefReturn): only managed CQs are hooked
  return cq_shortcuts.holds(cq) ? cq_shortcuts.at(cq) : *registry.find(cq->context)->find(cq);
}

int advance(ibv_cq_ex* cq, CompletionQueue& filter) {
  ibv_wc& wc = filter.cursor().wc;
  const int polled = filter.poll(1, &wc);
  if (polled <= 0) return polled == 0 ? ENOENT : polled;
  if (!filter.traits().cursor_shows_send_flags && !is_good_receive(wc)) wc.wc_flags = 0;
  cq->wr_id = wc.wr_id;
  cq->status = wc.status;
  return 0;
}

// After a failure, the application does not call ibv_end_poll.
int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
  if (attributes != nullptr && attributes->comp_mask != 0) return EINVAL;
  CompletionQueue& filter = filter_of(cq);
  filter.cursor().lock.lock();
  const int error = advance(cq, filter);
  if (error != 0) filter.cursor().lock.unlock();
  return error;
}

template <auto Field, class Value>
void hook_reader(Value (*&pointer)(ibv_cq_ex*)) {
  replace_if_present(pointer,
                     [](ibv_cq_ex* cq) -> Value { return filter_of(cq).cursor().wc.*Field; });
}

}  // namespace

void hook_cursor(ibv_cq_ex* cq) {
  cq->start_poll = start_poll;
  cq->next_poll = [](ibv_cq_ex* self) { return advance(self, filter_of(self)); };
  cq->end_poll = [](ibv_cq_ex* self) { filter_of(self).cursor().lock.unlock(); };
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
