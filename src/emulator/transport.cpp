// The reliable connection, both its requester and its responder, and datagrams.
#include <endian.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "engine.hpp"
#include "perf_shim/base/units.hpp"

namespace perf_shim::nic {
namespace {

bool is_atomic(const Wqe& wqe) {
  return wqe.opcode == MLX5_OPCODE_ATOMIC_CS || wqe.opcode == MLX5_OPCODE_ATOMIC_FA;
}
bool fetches_data(const Wqe& wqe) { return wqe.opcode == MLX5_OPCODE_RDMA_READ || is_atomic(wqe); }

std::uint32_t remote_access_for(const Wqe& wqe) {
  if (is_atomic(wqe)) return IBV_ACCESS_REMOTE_ATOMIC;
  return fetches_data(wqe) ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

Segment remote_range_of(const Wqe& wqe) {
  return {wqe.remote_address, static_cast<std::uint32_t>(wqe.length), wqe.remote_key};
}

bool grants_all(const Qp& qp, std::span<const Segment> segments, std::uint32_t access) {
  return std::ranges::all_of(segments, [&](const Segment& segment) {
    return qp.context->translate(qp.pd, segment, access).has_value();
  });
}

bool listens(const Qp& qp) { return qp.state() >= IBV_QPS_RTR && qp.state() != IBV_QPS_ERR; }

enum class Dma : std::uint8_t { read, write };

// Keys are checked again for each packet: a region can go while a message is under way.
bool copy(const Qp& qp, std::span<const Segment> segments, std::uint64_t offset, Dma dma,
          std::span<std::byte> packet) {
  for (const Segment& segment : segments) {
    if (packet.empty()) break;
    if (offset >= segment.length) {
      offset -= segment.length;
      continue;
    }
    const auto part = packet.first(std::min<std::size_t>(segment.length - offset, packet.size()));
    const auto address = qp.context->translate(qp.pd, segment, 0);
    const Memory& memory = qp.context->memory;
    if (!address || !(dma == Dma::read ? memory.read_bytes(*address + offset, part)
                                       : memory.write_bytes(*address + offset, part))) {
      return false;
    }
    packet = packet.subspan(part.size());
    offset = 0;
  }
  return true;
}

// Inline bytes come first.
bool gather(const Qp& qp, const Wqe& wqe, std::uint64_t offset, std::span<std::byte> packet) {
  const auto in_wqe =
      std::span(wqe.inline_data).subspan(std::min<std::size_t>(offset, wqe.inline_data.size()));
  const std::size_t inline_bytes = std::min(in_wqe.size(), packet.size());
  std::copy_n(in_wqe.begin(), inline_bytes, packet.begin());
  return copy(qp, wqe.segments, offset - std::min<std::uint64_t>(offset, wqe.inline_data.size()),
              Dma::read, packet.subspan(inline_bytes));
}

std::uint64_t capacity_of(std::span<const Segment> segments) {
  std::uint64_t bytes = 0;
  for (const Segment& segment : segments) bytes += segment.length;
  return bytes;
}

mlx5_cqe64 arrival_of(const Qp& sender, const Wqe& wqe) {
  mlx5_cqe64 cqe{};
  cqe.slid = htobe16(port_lid);
  cqe.flags_rqpn = htobe32(sender.number);
  cqe.byte_cnt = htobe32(static_cast<std::uint32_t>(wqe.length));
  if (wqe.opcode != MLX5_OPCODE_SEND) cqe.imm_inval_pkey = wqe.immediate;
  return cqe;
}

std::uint8_t arrival_kind_of(const Wqe& wqe) {
  if (wqe.opcode == MLX5_OPCODE_SEND) return MLX5_CQE_RESP_SEND;
  return is_send(wqe) ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_WR_IMM;
}

std::vector<Segment> next_receive_of(const Qp& qp) {
  if (const SharedQueue* queue = qp.shared_queue) {
    std::vector<std::byte> bytes(queue->slot_bytes - sizeof(mlx5_wqe_srq_next_seg));
    qp.context->memory.read_bytes(queue->head_address() + sizeof(mlx5_wqe_srq_next_seg), bytes);
    return parse_receive_wqe(bytes);
  }
  std::vector<std::byte> bytes(qp.receive_slot_bytes);
  const std::uint64_t slot = qp.progress.next_free_receive() & (qp.receive_slots - 1);
  qp.context->memory.read_bytes(qp.receive_ring_address + slot * qp.receive_slot_bytes, bytes);
  return parse_receive_wqe(bytes);
}

}  // namespace

Engine::Outcome Engine::transmit(Qp& qp, const Wqe& wqe) {
  if (now_ns_ < qp.progress.retry_ns) return {Outcome::Kind::blocked};
  if (qp.progress.done_bytes == 0) {
    if (const auto refusal = check(qp, wqe)) return *refusal;
    if (needs_receive(wqe)) take_shared_receive(*responder_of(qp));
  }
  Qp* responder = responder_of(qp);
  return responder != nullptr ? move_packet(qp, *responder, wqe) : retry_later(qp, nullptr);
}

std::optional<Engine::Outcome> Engine::check(Qp& qp, const Wqe& wqe) {
  if (wqe.length > max_message_bytes) return failure(MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
  if (!grants_all(qp, wqe.segments, fetches_data(wqe) ? IBV_ACCESS_LOCAL_WRITE : 0)) {
    return failure(MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
  }
  Qp* responder = responder_of(qp);
  return responder != nullptr ? admit(qp, *responder, wqe) : retry_later(qp, nullptr);
}

Qp* Engine::responder_of(const Qp& qp) {
  Qp* responder = find_qp(qp.attributes.dest_qp_num);
  if (responder == nullptr || qp.distance == 0) return nullptr;
  return listens(*responder) && responder->attributes.dest_qp_num == qp.number ? responder
                                                                               : nullptr;
}

// `not_ready` is the responder if it lacks a receive, or null if nobody answered.
Engine::Outcome Engine::retry_later(Qp& qp, const Qp* not_ready) const {
  QpProgress& progress = qp.progress;
  const ibv_qp_attr& attributes = qp.attributes;
  if (not_ready != nullptr) {
    if (attributes.rnr_retry != retry_for_ever && progress.retries++ >= attributes.rnr_retry) {
      return failure(MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR);
    }
    // Close to the specification's table: 10 us, growing by the root of two; code zero is last.
    const int code = not_ready->attributes.min_rnr_timer;
    progress.retry_ns = now_ns_ + std::llround(10_us * std::exp2((code == 0 ? 32 : code) / 2.0));
  } else {
    if (attributes.timeout != 0 && progress.retries++ > attributes.retry_cnt) {
      return failure(MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
    }
    progress.retry_ns = now_ns_ + (std::int64_t{4096} << (attributes.timeout & 31U));
  }
  if (variant_ == Variant::replays_enable) progress.ahead_position = progress.send_position;
  return {Outcome::Kind::blocked};
}

// The responder checks a whole message on its first packet.
std::optional<Engine::Outcome> Engine::admit(Qp& qp, Qp& responder, const Wqe& wqe) {
  if (responder.type == IBV_QPT_XRC_RECV) {
    const auto& queues = responder.context->shared_queues;
    const auto srq = queues.find(wqe.srq_number - shared_queue_number(0));
    if (srq == queues.end()) return failure(MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
    responder.pd = srq->second.pd;
  }
  if (!is_send(wqe)) {
    const std::uint32_t access = remote_access_for(wqe);
    if (is_atomic(wqe) && wqe.remote_address % sizeof(std::uint64_t) != 0) {
      raise_async_event(responder, IBV_EVENT_QP_REQ_ERR);
      return failure(MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
    }
    if ((responder.attributes.qp_access_flags & access) == 0 ||
        (wqe.length > 0 && !grants_all(responder, std::array{remote_range_of(wqe)}, access))) {
      return deny_access(responder);
    }
  }
  if (needs_receive(wqe) && !has_receive(responder)) return retry_later(qp, &responder);
  if (!is_send(wqe)) return std::nullopt;

  const auto& segments = qp.progress.receive_segments = next_receive_of(responder);
  if (capacity_of(segments) < wqe.length) {
    fail_receive(responder, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
    return failure(MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
  }
  if (wqe.length > 0 && !grants_all(responder, segments, IBV_ACCESS_LOCAL_WRITE)) {
    fail_receive(responder, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
    return failure(MLX5_CQE_SYNDROME_REMOTE_OP_ERR);
  }
  return std::nullopt;
}

Engine::Outcome Engine::deny_access(Qp& responder) {
  raise_async_event(responder, IBV_EVENT_QP_ACCESS_ERR);
  return failure(MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
}

Engine::Outcome Engine::move_packet(Qp& qp, Qp& responder, const Wqe& wqe) {
  std::array<std::byte, 4_KiB> buffer;
  const std::uint64_t offset = qp.progress.done_bytes;
  const std::uint64_t mtu_bytes = std::uint64_t{128} << qp.attributes.path_mtu;
  const auto packet = std::span(buffer).first(std::min(wqe.length - offset, mtu_bytes));
  const std::array remote_range{remote_range_of(wqe)};
  const auto remote = is_send(wqe) ? std::span<const Segment>(qp.progress.receive_segments)
                                   : std::span<const Segment>(remote_range);

  if (fetches_data(wqe)) {
    if (!copy(responder, remote, offset, Dma::read, packet)) return deny_access(responder);
    if (is_atomic(wqe)) {
      std::uint64_t value = 0;
      std::memcpy(&value, packet.data(), sizeof value);
      if (wqe.opcode == MLX5_OPCODE_ATOMIC_FA) {
        value += wqe.swap_or_add;
      } else if (value == wqe.compare) {
        value = wqe.swap_or_add;
      }
      copy(responder, remote, 0, Dma::write, std::as_writable_bytes(std::span(&value, 1)));
    }
    if (!copy(qp, wqe.segments, offset, Dma::write, packet)) {
      return failure(MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
    }
  } else {
    if (!gather(qp, wqe, offset, packet)) return failure(MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
    if (!copy(responder, remote, offset, Dma::write, packet)) return deny_access(responder);
  }

  ++counters_.packets;
  counters_.bytes += packet.size();
  qp.progress.retries = 0;
  qp.progress.done_bytes += packet.size();
  if (qp.progress.done_bytes < wqe.length) return {Outcome::Kind::unfinished};
  if (needs_receive(wqe)) notify_receiver(qp, responder, wqe);
  return {Outcome::Kind::finished};
}

void Engine::copy_message(const Qp& qp, const Wqe& wqe) {
  std::vector<std::byte> bytes(is_send(wqe) ? wqe.length : 0);
  if (gather(qp, wqe, 0, bytes))
    copy(*responder_of(qp), qp.progress.receive_segments, 0, Dma::write, bytes);
}

void Engine::notify_receiver(const Qp& qp, Qp& responder, const Wqe& wqe) {
  finish_receive(responder, arrival_of(qp, wqe), arrival_kind_of(wqe), wqe.solicited);
}

// One that nobody takes is lost. Each receive begins with room for the GRH, which ends in the GID.
Engine::Outcome Engine::send_datagram(Qp& qp, const Wqe& wqe) {
  constexpr std::size_t grh_bytes = 40;
  constexpr std::uint32_t has_grh = 1U << 28U;
  if (!is_send(wqe) || wqe.length > 4_KiB) return failure(MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
  std::vector<std::byte> packet(grh_bytes + wqe.length);
  std::memcpy(&packet[grh_bytes - sizeof wqe.address.rgid], &wqe.address.rgid,
              sizeof wqe.address.rgid);
  if (!gather(qp, wqe, 0, std::span(packet).subspan(grh_bytes)))
    return failure(MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
  ++counters_.packets;
  counters_.bytes += wqe.length;

  Qp* receiver = find_qp(be32toh(wqe.address.dqp_dct) & 0xffffffU);
  if (receiver == nullptr || receiver->type != IBV_QPT_UD || !listens(*receiver) ||
      !has_receive(*receiver) || receiver->attributes.qkey != be32toh(wqe.address.key.qkey.qkey)) {
    return {Outcome::Kind::finished};
  }
  const std::vector<Segment> segments = next_receive_of(*receiver);
  if (capacity_of(segments) < packet.size() || !copy(*receiver, segments, 0, Dma::write, packet)) {
    fail_receive(*receiver, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
    return {Outcome::Kind::finished};
  }
  mlx5_cqe64 cqe = arrival_of(qp, wqe);
  cqe.byte_cnt = htobe32(static_cast<std::uint32_t>(packet.size()));
  if (qp.is_on_ethernet || wqe.address.grh_gid_fl != 0) cqe.flags_rqpn |= htobe32(has_grh);
  finish_receive(*receiver, cqe, arrival_kind_of(wqe), wqe.solicited);
  return {Outcome::Kind::finished};
}

}  // namespace perf_shim::nic
