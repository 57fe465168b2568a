// Send queues that take raw WQEs, and the private queues that the back end and its self-test use.
// The constructors throw.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "perf_shim/backend/mlx5/wqe.hpp"
#include "perf_shim/provider/owned.hpp"

namespace perf_shim::mlx5 {

// Like ibv_create_qp, with the same WQE size, but the QP takes raw WQEs.
ibv_qp* create_raw_qp(ibv_pd* pd, ibv_qp_init_attr& attributes, std::uint32_t create_flags);

// Posts copies of `wqe` with consecutive wr_ids. The caller must know that they fit: on a full
// queue libmlx5 overwrites a live WQE.
int post_raw(ibv_qp* qp, const ControlWqe& wqe, std::uint64_t first_wr_id, std::uint32_t count = 1);

// libmlx5 calls the exported ibv_qp_to_qp_ex from inside post_raw.
bool is_posting_raw();

// A CQ that we read by hand, so that libmlx5 does not print the errors that the self-test expects.
class PrivateCq {
 public:
  struct Entry {
    bool failed;
    std::uint8_t syndrome;
    std::uint8_t vendor_error;
  };

  explicit PrivateCq(ibv_context* context);

  std::optional<Entry> pop();

  [[nodiscard]] ibv_cq* get() const { return cq_.get(); }
  [[nodiscard]] std::uint32_t number() const { return layout_.cqn; }
  [[nodiscard]] std::uint32_t popped() const { return popped_; }

 private:
  Owned<ibv_cq> cq_;
  mlx5dv_cq layout_{};
  std::uint32_t popped_ = 0;
};

// A QP that is connected to itself and puts nothing on the wire.
class Loopback {
 public:
  Loopback(ibv_pd* pd, std::uint32_t create_flags, std::uint32_t depth = 16);

  [[nodiscard]] ibv_qp* qp() const { return qp_.get(); }
  [[nodiscard]] std::uint32_t number() const { return qp_->qp_num; }
  PrivateCq& cq() { return cq_; }

 private:
  PrivateCq cq_;
  Owned<ibv_qp> qp_;
};

}  // namespace perf_shim::mlx5
