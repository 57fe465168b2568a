#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <forward_list>
#include <functional>
#include <vector>

#include "perf_shim/queue/atomic_write.hpp"
#include "perf_shim/queue/send_queue.hpp"

namespace perf_shim {

// The ibv_wr_* calls of one managed QP, recorded as a chain of ordinary requests. On a passing QP
// the provider gets each call at once too, and its batch is taken back only if the chain turns out
// to need a limit. From a start until its end, only one thread is in here.
class Builder : Pinned {
 public:
  // Keeps the provider's function pointers, so make it before they are replaced.
  Builder(ibv_qp_ex* qp, SendQueue& queue);

  // libmlx5 puts a wr_complete of its own back on the way to RESET and to RTS.
  int change_state(const std::function<int()>& modify);

  // Gives the QP the provider's function pointers back.
  void unhook();

  // A batch that the provider is not to see yet. It needs the lock of the builder fields, and
  // finish_recording() releases that. The other kind needs only the QP's favour.
  void start_recording();
  [[nodiscard]] bool is_forwarding() const { return is_forwarding_; }
  [[nodiscard]] const ibv_qp_ex& provider() const { return provider_; }
  [[nodiscard]] atomic_write::Call provider_atomic_write() const { return provider_atomic_write_; }
  // Where a call goes once it is recorded: to the provider, or nowhere.
  [[nodiscard]] const ibv_qp_ex& onward() const { return onward_; }
  Visitor::Place* place = nullptr;  // that a forwarded batch has entered

  // A new request with the QP's current wr_id and flags. Needs has_room().
  [[nodiscard]] bool has_room() const { return last_->wr.next != nullptr; }
  void grow();
  ibv_send_wr& add(const ibv_qp_ex& qp, ibv_wr_opcode opcode) {
    last_ = reinterpret_cast<Step*>(last_->wr.next);
    last_->wr.wr_id = qp.wr_id;
    last_->wr.send_flags = qp.wr_flags;  // post() corrects IBV_SEND_INLINE
    last_->wr.num_sge = 0;
    last_->wr.opcode = opcode;
    return last_->wr;
  }
  void set_sge(std::uint32_t lkey, std::uint64_t address, std::uint32_t length) {
    last_->sge = {address, length, lkey};
    last_->wr.num_sge = 1;
  }
  void set_sge_list(std::size_t count, const ibv_sge* sges);
  void set_inline_data(void* data, std::size_t length);
  void set_inline_data_list(std::size_t count, const ibv_data_buf* buffers);

  [[nodiscard]] bool forwards_one_request() const { return last_ == only_step_; }
  [[nodiscard]] const ibv_send_wr& newest() const { return last_->wr; }
  // Ends a forwarded batch with the provider's verdict, if it may pass as it is.
  std::optional<int> pass();

  // For a recorded batch. May be called again if it fails.
  SendQueue::Posted post();
  void finish_recording();
  void forget();
  void forget_lone_sge() { last_ = &head_; }  // the same, if no request has a longer list

 private:
  struct Step {
    ibv_send_wr wr{};  // leads to the next step, used or not
    ibv_sge sge{};     // its list, except while that is longer
    std::vector<ibv_sge> sges;
    std::vector<char> inline_data;
  };

  auto with_chain(auto use);
  void add_step();
  void fail(int error);
  int replay();
  void replay_operation(const ibv_send_wr& wr);

  Step* last_ = &head_;
  Step* only_step_ = nullptr;  // the first, while a batch is forwarded and sound
  bool is_forwarding_ = true;
  bool uses_fields_unlocked_ = false;
  bool has_long_lists_ = false;
  int error_ = 0;
  ibv_qp_ex* const qp_;
  SendQueue& queue_;
  ibv_qp_ex provider_{};
  ibv_qp_ex onward_{};
  atomic_write::Call provider_atomic_write_ = nullptr;
  Step head_;  // is no request
  std::forward_list<Step> steps_;
  std::uint32_t step_count_ = 0;
  std::uint64_t last_wr_id_ = qp_->wr_id;  // after a recorded batch
  std::atomic<pthread_t> recording_thread_{};
};

}  // namespace perf_shim
