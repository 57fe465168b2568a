#include "perf_shim/queue/request.hpp"

#include <algorithm>

namespace perf_shim {

void Request::assign(const ibv_send_wr& wr, bool may_split) {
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
  splittable_ = may_split && !is_inline;
}

std::uint64_t Request::cut(std::uint64_t limit_bytes, ibv_send_wr& piece, ibv_sge* sges) {
  piece = wr_;
  const bool is_last = !splittable_ || remaining_bytes() <= limit_bytes;
  if (is_last && !is_started()) {
    piece.sg_list = sges_.data();
    piece.num_sge = static_cast<int>(sges_.size());
    return offset_ = length_;
  }

  piece.wr.rdma.remote_addr += offset_;
  const std::uint64_t overhang = (piece.wr.rdma.remote_addr + limit_bytes) % cut_alignment_bytes;
  const std::uint64_t bytes = is_last ? remaining_bytes() : limit_bytes - overhang;
  if (is_started()) piece.send_flags &= ~unsigned{IBV_SEND_FENCE};
  if (!is_last) {
    piece.send_flags &= ~unsigned{IBV_SEND_SIGNALED | IBV_SEND_SOLICITED};
    if (piece.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) piece.opcode = IBV_WR_RDMA_WRITE;
  }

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

std::uint64_t Request::repeats_of(const ibv_send_wr& piece, std::uint64_t bytes) const {
  const ibv_sge& next = sges_[next_sge_];
  const ibv_sge& last = piece.sg_list[0];
  const bool continues = last.length == bytes && last.addr + bytes == next.addr &&
                         last.lkey == next.lkey && bytes % cut_alignment_bytes == 0;
  return continues && next.length > 0 ? (next.length - 1) / bytes : 0;
}

void Request::skip(std::uint64_t bytes) {
  sges_[next_sge_].addr += bytes;
  sges_[next_sge_].length -= static_cast<std::uint32_t>(bytes);
  offset_ += bytes;
}

bool Request::uses_key(std::uint32_t lkey) const {
  return (wr_.send_flags & IBV_SEND_INLINE) == 0 &&
         std::ranges::find(sges_.begin() + next_sge_, sges_.end(), lkey, &ibv_sge::lkey) !=
             sges_.end();
}

}  // namespace perf_shim
