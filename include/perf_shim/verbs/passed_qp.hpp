#pragma once

#include <infiniband/verbs.h>

#include <atomic>

#include "perf_shim/queue/port.hpp"

namespace perf_shim {

// A QP that we do not schedule. Its requests still count toward its tenant's class.
struct PassedQp {
  void count(Direction direction, std::uint64_t bytes) const {
    if (Port* known = port.load(std::memory_order_acquire)) known->note_passed(direction, bytes);
  }

  std::atomic<Port*> port{nullptr};  // from RTS on
  std::uint8_t port_number = 0;
  std::uint32_t max_sges = 0;  // that the application asked for

  // The provider's, if the QP has the ibv_wr_* calls.
  decltype(ibv_qp_ex::wr_rdma_read) rdma_read = nullptr;
  decltype(ibv_qp_ex::wr_set_sge) set_sge = nullptr;
  decltype(ibv_qp_ex::wr_set_sge_list) set_sge_list = nullptr;
  decltype(ibv_qp_ex::wr_set_inline_data) set_inline_data = nullptr;
  decltype(ibv_qp_ex::wr_set_inline_data_list) set_inline_data_list = nullptr;
  Direction next_direction = Direction::outbound;  // of the request being built
};

}  // namespace perf_shim
