#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <functional>
#include <span>
#include <vector>

#include "perf_shim/queue/send_queue.hpp"

namespace perf_shim {

// The ibv_wr_* calls of one managed QP. It records them as a chain of ordinary requests, which the
// send queue takes all at once or not at all. From start() until complete() or abort(), only one
// thread is in here.
class Builder : Pinned {
 public:
  // Keeps the provider's function pointers, so make it before they are replaced.
  Builder(ibv_qp_ex* qp, SendQueue& queue);

  // libmlx5 puts a wr_complete of its own back on the way to RESET and to RTS.
  int change_state(const std::function<int()>& modify);

  void start();
  // A new request with the QP's current wr_id and flags.
  ibv_send_wr& add(ibv_wr_opcode opcode);
  void set_sges(std::span<const ibv_sge> sges);
  void set_inline_data(std::span<const ibv_data_buf> buffers);

  // May be called again if it fails. finish() must follow.
  SendQueue::Posted post();
  void finish();

 private:
  template <class T>
  bool make_room(std::vector<T>& list, std::size_t count);
  void link();
  int replay();
  void replay_operation(const ibv_send_wr& wr);

  ibv_qp_ex* const qp_;
  ibv_qp_ex provider_{};
  SendQueue& queue_;
  std::uint64_t last_wr_id_;
  bool uses_fields_unlocked_ = false;
  std::atomic<pthread_t> thread_{};  // that is between start() and finish()
  int error_ = 0;
  // Until link(), their pointers are offsets, because the lists may move as they grow.
  std::vector<ibv_send_wr> chain_;
  std::vector<ibv_sge> sges_;
  std::vector<char> inline_data_;
  bool is_linked_ = false;
  ibv_send_wr discarded_{};  // what add() returns after an error
};

}  // namespace perf_shim
