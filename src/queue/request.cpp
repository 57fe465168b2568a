#include "perf_shim/queue/request.hpp"

#include <utility>

namespace perf_shim {

void Request::assign(const ibv_send_wr& wr) {
  const auto sges = sges_of(wr);
  const bool is_inline = (wr.send_flags & IBV_SEND_INLINE) != 0;
  if (is_inline && !sges.empty()) {
    inline_data_.clear();
    for (const ibv_sge& sge : sges) {
      const char* data = reinterpret_cast<const char*>(sge.addr);
      inline_data_.insert(inline_data_.end(), data, data + sge.length);
    }
    sges_.assign(1, {.addr = reinterpret_cast<std::uintptr_t>(inline_data_.data()),
                     .length = static_cast<std::uint32_t>(inline_data_.size())});
  } else {
    sges_.assign(sges.begin(), sges.end());
  }
  wr_ = wr;
  wr_.next = nullptr;
  wr_.sg_list = nullptr;
  length_ = length_of(wr);
  offset_ = 0;
  next_sge_ = 0;
}

std::uint64_t Request::cut(std::uint64_t limit_bytes, ibv_send_wr& piece, ibv_sge* sges) {
  piece = wr_;
  if (is_started()) {
    piece.wr.rdma.remote_addr += offset_;
    piece.send_flags &= ~unsigned{IBV_SEND_FENCE};
  }
  if (!can_be_cut(limit_bytes)) {
    piece.sg_list = sges_.data() + next_sge_;
    piece.num_sge = static_cast<int>(sges_.size() - next_sge_);
    return length_ - std::exchange(offset_, length_);
  }

  const std::uint64_t bytes =
      limit_bytes - (piece.wr.rdma.remote_addr + limit_bytes) % cut_alignment_bytes;
  piece.send_flags &= ~unsigned{IBV_SEND_SIGNALED | IBV_SEND_SOLICITED};
  if (piece.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) piece.opcode = IBV_WR_RDMA_WRITE;
  piece.sg_list = sges;
  piece.num_sge = 0;
  for (std::uint64_t missing = bytes; missing > 0;) {
    ibv_sge& source = sges_[next_sge_];
    const auto taken = static_cast<std::uint32_t>(std::min<std::uint64_t>(source.length, missing));
    if (taken > 0) sges[piece.num_sge++] = {source.addr, taken, source.lkey};
    source.addr += taken;
    source.length -= taken;
    if (source.length == 0) ++next_sge_;
    missing -= taken;
  }
  offset_ += bytes;
  return bytes;
}

bool Request::uses_key(std::uint32_t lkey) const {
  return (wr_.send_flags & IBV_SEND_INLINE) == 0 &&
         std::ranges::find(sges_.begin() + next_sge_, sges_.end(), lkey, &ibv_sge::lkey) !=
             sges_.end();
}

void Request::spoil_key(std::uint32_t lkey) {
  for (ibv_sge& sge : sges_) {
    if (sge.lkey == lkey) sge.lkey = ~0U;
  }
}

}  // namespace perf_shim
