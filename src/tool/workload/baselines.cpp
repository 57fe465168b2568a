// Our reimplementations of two published policies, from their descriptions. They show what the
// policies do on this device, not what their authors' systems achieve.
#include <deque>

#include "perf_shim/backend/mlx5/raw_queue.hpp"
#include "perf_shim/base/clock.hpp"
#include "transport.hpp"

namespace perf_shim::ab {
namespace {

// Sends messages one after another in pieces. Only the last piece carries an immediate, and a SEND,
// which takes one receive, is one piece.
class Splitting : public Transport {
 public:
  void post(std::uint32_t qp, bool signalled) override {
    for (std::uint32_t left = tenant_.list; left > 0; --left)
      messages_.push_back({qp, signalled && left == 1});
  }

  bool poll(std::vector<std::uint32_t>& completed) override {
    std::array<ibv_wc, poll_batch> storage;
    const auto completions = poll_some(endpoint_.cq.get(), storage);
    for (const ibv_wc& wc : completions) {
      const auto receipt = std::bit_cast<Receipt>(wc.wr_id);
      outstanding_pieces_ -= receipt.pieces;
      if (receipt.ends_list != 0) completed.push_back(receipt.qp);
      if (receipt.pieces == 0) probe_completed();
    }
    // The caller's posts come between two polls, so a transfer must be taken up here.
    while (has_piece() && may_send()) send_piece();
    return completions.size() == storage.size();
  }

 protected:
  Splitting(Endpoint& endpoint, Tenant tenant, std::uint64_t piece_bytes)
      : endpoint_(endpoint),
        tenant_(std::move(tenant)),
        piece_bytes_(tenant_.opcode == Opcode::send ? tenant_.message_bytes : piece_bytes) {}

  [[nodiscard]] bool has_piece() const {
    return !messages_.empty() && outstanding_pieces_ < baseline_pieces_in_flight;
  }

  virtual bool may_send() = 0;
  [[nodiscard]] virtual std::size_t carrier_of(std::uint32_t qp) const { return qp; }
  virtual void piece_sent(ibv_qp* qp, std::uint64_t bytes) = 0;
  virtual void probe_completed() {}

 private:
  struct Message {
    std::uint32_t qp;
    bool ends_list;
  };
  struct Receipt {
    std::uint32_t qp;
    std::uint16_t pieces;
    std::uint16_t ends_list;
  };

  void send_piece() {
    const Message message = messages_.front();
    ibv_sge sge =
        endpoint_.buffer.sge(offset_, std::min(piece_bytes_, tenant_.message_bytes - offset_));
    offset_ = (offset_ + sge.length) % tenant_.message_bytes;
    const bool withholds_immediate = tenant_.opcode == Opcode::write_imm && offset_ != 0;
    ibv_send_wr wr =
        make_request(endpoint_, withholds_immediate ? Opcode::write : tenant_.opcode, sge);
    if (offset_ == 0) messages_.pop_front();
    ++outstanding_pieces_;
    if (++unsignalled_pieces_ == 8 || offset_ == 0) {
      wr.send_flags = IBV_SEND_SIGNALED;
      wr.wr_id = std::bit_cast<std::uint64_t>(
          Receipt{message.qp, std::exchange(unsignalled_pieces_, 0),
                  static_cast<std::uint16_t>(offset_ == 0 && message.ends_list)});
    }
    ibv_qp* carrier = endpoint_.qps[carrier_of(message.qp)].get();
    post_or_throw(carrier, wr);
    piece_sent(carrier, sge.length);
  }

  Endpoint& endpoint_;
  Tenant tenant_;
  std::uint64_t piece_bytes_;
  std::deque<Message> messages_;
  std::uint64_t offset_ = 0;
  std::uint32_t outstanding_pieces_ = 0;
  std::uint16_t unsignalled_pieces_ = 0;
};

// PeRF as published: 16 KiB pieces, 16 0_WAITs after each while a small tenant is there, and one QP
// at work at a time. Where we do not know its workings, it gets the better case: a shorter piece
// has fewer WAITs, and one QP carries all for a peer, which makes a hand-over free.
class Paper final : public Splitting {
 public:
  Paper(Endpoint& endpoint, const Ticket& ticket)
      : Splitting(endpoint, ticket.tenant, piece_bytes),
        yields_(ticket.has_small_tenants),
        peers_(ticket.device.empty() ? ticket.tenant.distances.size() : 1) {
    while (endpoint.qps.size() < ticket.tenant.qps) {
      const bool carries = endpoint.qps.size() < peers_;
      endpoint.add_raw_qp(carries ? (baseline_pieces_in_flight + 1) * (waits_in_piece + 1) : 1);
    }
    silent_cq_.emplace(endpoint.host.context.get());
  }

  [[nodiscard]] std::int64_t due_ns() const override {
    return has_piece() ? 0 : Transport::due_ns();
  }

 private:
  static constexpr std::uint64_t piece_bytes = 16_KiB;
  static constexpr std::uint32_t waits_in_piece = 16;

  bool may_send() override { return true; }
  [[nodiscard]] std::size_t carrier_of(std::uint32_t qp) const override { return qp % peers_; }

  void piece_sent(ibv_qp* qp, std::uint64_t bytes) override {
    const auto waits =
        static_cast<std::uint32_t>(std::min(bytes, piece_bytes) * waits_in_piece / piece_bytes);
    if (!yields_ || waits == 0 || !silent_cq_) return;
    mlx5::RawPoster(qp).post(
        std::array{mlx5::wait_wqe(qp->qp_num, silent_cq_->number(), mlx5::already_arrived, 0)}, 0,
        waits);
  }

  bool yields_;
  std::size_t peers_;
  std::optional<mlx5::PrivateCq> silent_cq_;
};

// Justitia's pacer: tokens for 5 KB pieces, at a rate that rises additively and halves when a
// reference flow misses its target, but never falls below the bulk tenants' equal share.
class Justitia final : public Splitting {
 public:
  Justitia(Endpoint& endpoint, const Ticket& ticket)
      : Splitting(endpoint, ticket.tenant, 5000),
        endpoint_(endpoint),
        target_ns_(ticket.treatment == Treatment::justitia_strict ? 2_us : 10_us),
        protects_(ticket.has_small_tenants),
        max_bytes_per_ns_(link_gbps(ticket) / 8 / ticket.bulk_tenants),
        min_bytes_per_ns_(link_gbps(ticket) / 8 / (ticket.bulk_tenants + 1)),
        bytes_per_ns_(max_bytes_per_ns_) {
    while (endpoint.qps.size() < ticket.tenant.qps) endpoint.add_qp(baseline_pieces_in_flight);
    endpoint.add_qp(1);
  }

  [[nodiscard]] std::int64_t due_ns() const override {
    return has_piece() ? epoch_ns_ + std::llround(next_token_ns_) + 1 : Transport::due_ns();
  }

 private:
  static constexpr std::int64_t probe_interval_ns = 20_us;

  [[nodiscard]] double link_gbps(const Ticket& ticket) const {
    return ticket.link_gbps > 0 ? ticket.link_gbps : endpoint_.host.link_gbps();
  }

  bool may_send() override {
    const std::int64_t now_ns = monotonic_ns();
    if (protects_ && !is_probing_ && now_ns >= probe_sent_ns_ + probe_interval_ns) {
      ibv_sge sge = endpoint_.buffer.sge(0, 16);
      ibv_send_wr probe = make_request(endpoint_, Opcode::write, sge);
      probe.send_flags = IBV_SEND_SIGNALED;
      post_or_throw(endpoint_.qps.back().get(), probe);
      is_probing_ = true;
      probe_sent_ns_ = now_ns;
    }
    // Tokens do not pile up beyond the next one.
    const auto elapsed_ns = static_cast<double>(now_ns - epoch_ns_);
    next_token_ns_ = std::max(next_token_ns_, elapsed_ns - 5000 / bytes_per_ns_);
    return next_token_ns_ <= elapsed_ns;
  }

  void piece_sent(ibv_qp* /*qp*/, std::uint64_t bytes) override {
    next_token_ns_ += static_cast<double>(bytes) / bytes_per_ns_;
  }

  void probe_completed() override {
    is_probing_ = false;
    const bool missed = monotonic_ns() - probe_sent_ns_ > target_ns_;
    bytes_per_ns_ = std::clamp(missed ? bytes_per_ns_ / 2 : bytes_per_ns_ + max_bytes_per_ns_ / 100,
                               min_bytes_per_ns_, max_bytes_per_ns_);
  }

  Endpoint& endpoint_;
  std::int64_t target_ns_;
  bool protects_;
  double max_bytes_per_ns_;
  double min_bytes_per_ns_;
  double bytes_per_ns_;
  std::int64_t epoch_ns_ = monotonic_ns();
  double next_token_ns_ = 0;
  std::int64_t probe_sent_ns_ = 0;
  bool is_probing_ = false;
};

}  // namespace

std::unique_ptr<Transport> make_paper_transport(Endpoint& endpoint, const Ticket& ticket) {
  return std::make_unique<Paper>(endpoint, ticket);
}

std::unique_ptr<Transport> make_justitia_transport(Endpoint& endpoint, const Ticket& ticket) {
  return std::make_unique<Justitia>(endpoint, ticket);
}

}  // namespace perf_shim::ab
