// Send queues that take raw WQEs, and the private queues that the back end and its self-test use.
// The constructors throw.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "perf_shim/backend/mlx5/wqe.hpp"
#include "perf_shim/backend/provider.hpp"

namespace perf_shim::mlx5 {

// The kernel takes these QP flags only through its older create command, and libibverbs masks them,
// so we add them to the command on its way to the kernel.
inline constexpr std::uint32_t cross_channel_flag = 1U << 2U;
inline constexpr std::uint32_t managed_send_flag = 1U << 3U;

using Ioctl = int (*)(int descriptor, unsigned long request, ...);

// Of a context's doorbell pages. Some NICs let a QP WAIT only for a CQ on its own.
using DoorbellPage = std::optional<std::uint32_t>;

// For the QP or CQ that this thread is creating.
struct Creation {
  bool is_ours = false;
  std::uint32_t added_qp_flags = 0;
  bool were_flags_added = false;  // not on a kernel without the ioctl interface
  DoorbellPage page;              // that a QP has got, or that a CQ is to get
};
inline constinit thread_local Creation creation;

// Stands in for ioctl(). It changes nothing but a creation of ours.
int intercept_ioctl(Ioctl next_ioctl, int descriptor, unsigned long request, void* argument);

// Like QpRequest::create, with the same WQE size, but the QP takes raw WQEs.
ibv_qp* create_raw_qp(QpRequest& request, std::uint32_t create_flags, DoorbellPage* page = nullptr);

// Posts to such a QP.
class RawPoster {
 public:
  explicit RawPoster(ibv_qp* qp);

  // Posts `wqes` so many `times`. The caller must know that they fit: on a full queue libmlx5
  // overwrites a live WQE. `calls` are the provider's function pointers, if the QP holds ours.
  int post(std::span<const ControlWqe> wqes, std::uint64_t wr_id, std::uint32_t times = 1,
           const ibv_qp_ex* calls = nullptr) const;

 private:
  ibv_qp_ex* extended_;
  mlx5dv_qp_ex* vendor_;
};

// libmlx5 calls the exported ibv_qp_to_qp_ex for each raw WQE.
inline constinit thread_local bool is_posting_raw = false;

// A CQ that we read by hand, so that libmlx5 does not print the errors that the self-test expects.
class PrivateCq {
 public:
  struct Entry {
    bool failed;
    std::uint8_t syndrome;
    std::uint8_t vendor_error;
    std::uint16_t wqe_index;
  };

  static constexpr std::uint32_t few_entries = 15;

  explicit PrivateCq(ibv_context* context, std::uint32_t entries = few_entries,
                     DoorbellPage page = {});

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
  static constexpr std::uint32_t usual_depth = 16;

  Loopback(ibv_pd* pd, std::uint32_t create_flags, std::uint32_t depth = usual_depth,
           std::uint32_t cq_entries = PrivateCq::few_entries, DoorbellPage cq_page = {});

  [[nodiscard]] ibv_qp* qp() const { return qp_.get(); }
  [[nodiscard]] std::uint32_t number() const { return qp_->qp_num; }
  [[nodiscard]] DoorbellPage page() const { return page_; }
  PrivateCq& cq() { return cq_; }
  int post(const ControlWqe& wqe, std::uint32_t count = 1) const {
    return RawPoster(qp()).post({&wqe, 1}, 0, count);
  }

 private:
  PrivateCq cq_;
  Owned<ibv_qp> qp_;
  DoorbellPage page_;
};

}  // namespace perf_shim::mlx5
