// A deferred work request, and the splitter that cuts it into pieces.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

inline std::span<const ibv_sge> sges_of(const ibv_send_wr& wr) {
  return {wr.sg_list, static_cast<std::size_t>(wr.num_sge)};
}

inline std::uint64_t length_of(const ibv_send_wr& wr) {
  std::uint64_t bytes = 0;
  for (const ibv_sge& sge : sges_of(wr)) bytes += sge.length;
  return bytes;
}

inline Direction direction_of(const ibv_send_wr& wr) {
  return wr.opcode == IBV_WR_RDMA_READ ? Direction::inbound : Direction::outbound;
}

class Request {
 public:
  // Copies all that the caller may reuse once its post returns. Throws std::bad_alloc.
  void assign(const ibv_send_wr& wr);

  // No piece is short enough to come back inside a CQE, from where the CPU would copy it to a GPU.
  [[nodiscard]] bool can_be_cut(std::uint64_t limit_bytes) const {
    return may_split &&
           remaining_bytes() - std::min(remaining_bytes(), limit_bytes) >= cut_alignment_bytes;
  }
  // Takes the next piece of at most `limit_bytes`, or else all the rest. For the former, `sges`
  // must have room for sge_count() entries. Returns the piece's length.
  std::uint64_t cut(std::uint64_t limit_bytes, ibv_send_wr& piece, ibv_sge* sges);

  // Most pieces are plain: neither first nor last, of full size, and from one entry. So many
  // follow.
  [[nodiscard]] std::uint64_t plain_pieces(std::uint64_t piece_bytes) const {
    const bool is_aligned =
        ((wr_.wr.rdma.remote_addr + offset_) | piece_bytes) % cut_alignment_bytes == 0;
    if (!is_started() || !is_aligned || sges_[next_sge_].length < cut_alignment_bytes) return 0;
    return (sges_[next_sge_].length - cut_alignment_bytes) / piece_bytes;
  }
  void cut_plain(std::uint32_t piece_bytes, ibv_send_wr& piece, ibv_sge& sge) {
    ibv_sge& source = sges_[next_sge_];
    sge = {source.addr, piece_bytes, source.lkey};
    piece.sg_list = &sge;
    piece.num_sge = 1;
    piece.opcode = wr_.opcode == IBV_WR_RDMA_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
    piece.send_flags = 0;
    piece.wr.rdma = {wr_.wr.rdma.remote_addr + offset_, wr_.wr.rdma.rkey};
    source.addr += piece_bytes;
    source.length -= piece_bytes;
    offset_ += piece_bytes;
  }

  [[nodiscard]] const ibv_send_wr& wr() const { return wr_; }  // without its lists
  [[nodiscard]] std::uint64_t length() const { return length_; }
  [[nodiscard]] std::uint64_t remaining_bytes() const { return length_ - offset_; }
  [[nodiscard]] bool is_started() const { return offset_ > 0; }
  [[nodiscard]] std::size_t sge_count() const { return sges_.size(); }
  [[nodiscard]] bool uses_key(std::uint32_t lkey) const;
  // The request will fail, as it would have if the provider had held it when the key went.
  void spoil_key(std::uint32_t lkey);

  bool may_split = false;
  bool needs_grant = false;

 private:
  ibv_send_wr wr_{};
  std::vector<ibv_sge> sges_;  // consumed from next_sge_ on
  std::vector<char> inline_data_;
  std::uint64_t length_ = 0;
  std::uint64_t offset_ = 0;
  std::uint32_t next_sge_ = 0;
};

}  // namespace perf_shim
